"""What machines have cost, on the real engine."""

import subprocess
import sys
import time

import pytest
import requests

from tests.support import s3
from tests.support.runs import WRITE
from tests.support.world import ON

pytestmark = pytest.mark.slow
WRITER = """
import sys, time
from pathlib import Path
from gpuladder.core.costs import CostRecord
from gpuladder.core.records import Machine, Marker, Site
from gpuladder.engine.cost_book import CostBook
from gpuladder.local.caller import caller_here
book, now = CostBook(Path(), caller_here(lambda event: sys.exit(event.line))), int(time.time())
for number in range(int(sys.argv[2])):
    marker = Marker(token=sys.argv[1], owner=sys.argv[1], claimed=now - 7200)
    machine = Machine(id=f"{sys.argv[3]}{number}", name="m", status="running", marker=marker, cost_per_hour=1)
    book.add(CostRecord.of(Site(key="old", lane="old"), machine, "gone", now - 3600))
"""


def rows(world, *flags, **options):
    return {row["key"]: row for row in world.cli("cost", "--json", *flags, **options).ok().json()["rows"]}


def teammate(world, name):
    (home := world.box.root / name).mkdir(exist_ok=True)
    return {"XDG_STATE_HOME": str(home), "LOGNAME": name, "USER": name}


def billed(world):
    headers = {"Authorization": f"Bearer {world.env['RUNPOD_API_KEY']}"}
    reply = requests.get(f"{world.env['RUNPOD_API_BASE_URL']}/v2/billing/pods", headers=headers, timeout=30)
    return reply.json()["metadata"]["totals"]["totalAmount"]


def test_stopped_hours_cost_the_disks_price_in_cost_and_in_list_and_a_teammate_sees_the_same(world):
    world.scenario(runpod={"scopes": ["pods:read", "pods:write", "catalog:read"]})
    world.up(intent="sweep-8g-a100", owner="Ada.L", bootstrap=False, **ON["runpod"]).ok()
    price = world.outputs()["costPerHour"]
    world.cli("stop", "156").ok()
    before = rows(world)["epm-issue-156"]
    time.sleep(2)
    (listed,) = world.cli("list", "--json").ok().json()["machines"]
    assert (listed["owner"], listed["costSoFar"]) == ("Ada.L", pytest.approx(before["dollars"], abs=0.0006))
    assert world.cli("list", "--mine", "--json").ok().json()["machines"] == []
    assert "Ada.L" in world.cli("list", "--mine", env=teammate(world, "ada.l")).ok().stdout

    world.cli("resume", "156").ok()
    world.destroy().ok()
    world.pulumi("stack", "rm", "--yes").ok()
    after = rows(world, "--by", "owner", env=teammate(world, "bob"))["Ada.L"]
    assert after["stoppedHours"] * 3600 > 2
    assert after["hours"] > before["hours"]
    assert after["dollars"] == pytest.approx(after["hours"] * price, rel=0.02)
    assert rows(world, "--by", "lane")["runpod"] == after | {"key": "runpod"}
    assert rows(world, "--since", "0s") == {}


def test_a_pod_that_went_unseen_costs_what_runpod_has_billed(world):
    world.up(bootstrap=False, **ON["runpod"]).ok()
    world.vanish(world.machine())
    time.sleep(3)
    assert rows(world)["epm-issue-156"]["dollars"] == pytest.approx(billed(world), abs=1e-6)
    assert world.cli("list", "--json").ok().json()["machines"][0]["costSoFar"] == pytest.approx(billed(world), abs=1e-4)


def test_without_bills_a_pod_that_released_itself_counts_until_its_run_ended(world, tmp_path):
    world.scenario(runpod={"scopes": ["pods:read", "pods:write", "catalog:read"]})
    world.up(run=WRITE, outputs="out", results=f"file://{tmp_path}", **ON["runpod"]).ok()
    world.until(lambda: not world.machines())
    time.sleep(20)
    first = rows(world)["epm-issue-156"]
    world.scenario()
    assert (first["estimated"], first["dollars"]) == (True, pytest.approx(billed(world), abs=10 * 4.39 / 3600))
    world.scenario(runpod={"scopes": ["pods:read", "pods:write", "catalog:read"]})
    world.destroy().ok()
    assert rows(world)["epm-issue-156"] == first


def test_a_vm_that_powered_itself_off_counts_until_then(world):
    world.up(idleMinutes=1 / 60, bootstrap=False, **ON["gcp"])
    world.until(lambda: world.machine()["status"] == "stopped")
    ran_at_most = time.time() - world.calls("instances.insert")[0]["at"] + 2
    time.sleep(4)
    row = rows(world)["epm-issue-156"]
    assert (row["hours"] * 3600 < ran_at_most, row["stoppedHours"] * 3600 > 4) == (True, True)
    (listed,) = world.cli("list", "--json").ok().json()["machines"]
    running = world.cli("offers", "156", "--json").ok().json()["offers"][0]
    expected = row["hours"] * running["pricePerHour"] + row["stoppedHours"] * listed["diskCostPerHour"]
    assert row["dollars"] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(("backend", "each"), [("folder", 200), ("s3", 3)])
def test_teammates_who_write_at_once_lose_no_record_even_when_one_loses_their_files(world, request, backend, each):
    if backend == "s3":
        world.env |= s3.backend_variables(request.getfixturevalue("s3_port"))
        world.up(bootstrap=False, **ON["runpod"]).ok()
        world.destroy().ok()
    else:
        world.configure()
        world.run(sys.executable, "-c", WRITER, "carol", "1", "d").ok()
    writers = [
        world.start(sys.executable, "-c", WRITER, name, str(each), ids, env=teammate(world, name))
        for name, ids in (("ada", "a"), ("ada", "b"), ("bob", "a"))
    ]
    for writer in writers:
        world.finish(writer).ok()
    subprocess.run(["rm", "-r", world.box.root / "bob"], check=True)
    world.run(sys.executable, "-c", WRITER, "bob", "1", "c", env=teammate(world, "bob")).ok()
    found = rows(world, "--by", "owner", env=teammate(world, "eve"))
    assert (len(found), found["ada"]["dollars"], found["bob"]["dollars"]) == (3, 2 * each, each + 1)
    assert world.cli("list", "--json").ok().json()["errors"] == {}


def test_records_that_cannot_be_written_or_read_stand_in_the_way_of_nothing(world):
    world.up(bootstrap=False, **ON["runpod"]).ok()
    folder = world.box.root / "state/.pulumi/gpuladder-costs/gpuladder"
    (folder / "damaged.json").write_text("{")
    assert "1 cost records in the backend cannot be read" in world.cli("cost").ok().text
    folder.rename(folder.with_name("aside"))
    folder.write_text("no folder")
    assert "stopped hours count in full" in world.cli("list").ok().text
    assert "was not saved in the backend" in world.cli("terminate", "156", "--yes").ok().text
    world.assert_nothing_left()
