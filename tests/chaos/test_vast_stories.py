"""Longer stories of Vast.ai on the real engine."""

import pytest

from tests.support.desk import Desk
from tests.support.images import LOGIN, PASSWORD, SHELL
from tests.support.making import did, write
from tests.support.runs import WRITE, Flags, pulled, status, use
from tests.support.vast import host
from tests.support.world import SECOND

pytestmark = pytest.mark.chaos
ON_VAST = {"lanes": "vast", "gpu": "H100", "vastTrustWith": "repo"}
COMPONENT = """
import pulumi
from components.machine import MachineArgs, machine_on
from gpuladder import Settings

settings = Settings(gpu="4090", owner="me", workspace="workspace", vast_pace=0.002)
box = machine_on("vast", "box", MachineArgs(settings=settings))
pulumi.export("port", box.presence.apply(lambda presence: presence.address.port))
"""


def test_a_component_in_anybodys_stack(world):
    (world.project / "__main__.py").write_text(COMPONENT)
    world.configure()
    world.pulumi("up", "--yes").ok()
    assert world.machine()["gpuType"] == "RTX 4090"
    world.pulumi("up", "--yes", "--expect-no-changes").ok()
    world.destroy().ok()
    world.assert_nothing_left()


@pytest.mark.parametrize("reports", [False, True], ids=["label refused", "label allowed"])
def test_stop_extend_resume_list_cost_and_terminate(world, reports):
    market = {"hosts": [host(1, endsInSeconds=9 * 86400)], "instanceKeySetsLabel": reports}
    world.scenario(vast=market)
    world.configure_team(**ON_VAST)
    assert "vast_h100_80" in world.cli("offers", "--set", "useVast=true", "--gpu", "H100").ok().text
    assert "vast-credit" in world.cli("doctor").text
    world.up().ok()
    world.pulumi("up", "--yes", "--expect-no-changes").ok()
    world.cli("extend", "156", "--days", "8").failed("its host's offer ends")
    assert "no safe archive" in world.cli("stop", "156").ok().text
    assert "no safe archive" in world.cli("list").ok().text
    world.cli("extend", "156", "--days", "1").ok()

    world.scenario(vast=market | {"stock": []})
    world.cli("resume", "156").failed("somebody else has its GPUs", code=75)
    assert not world.machine()["startsUnasked"]
    world.scenario(vast=market)
    world.cli("resume", "156").ok()
    world.cli("ssh", "156", "--", "true").ok()
    assert "epm-issue-156" in world.cli("cost").ok().text
    world.cli("terminate", "156", "--yes").ok()
    world.assert_nothing_left()


def test_work_from_a_start_that_no_client_saw_is_not_deleted_unseen(world):
    world.up(**ON_VAST).ok()
    checkout = world.checkout()
    world.cli("stop", "156").ok()
    world.behind_our_back(world.machine(), "restart")
    (checkout / "notes.txt").write_text("written after a start from the console\n")
    world.behind_our_back(world.machine(), "stop")
    assert "are saved" in world.cli("terminate", "156", "--yes").ok().text
    world.assert_nothing_left()


def test_a_bid_that_its_watchdog_stopped_with_the_results_is_not_run_again(world, tmp_path):
    flags = Flags(tmp_path)
    world.configure(**ON_VAST, spot=True, graceMinutes=0.05)
    world.cli("run", "156", "--detach", "--output", "out", "--", f"{flags.count}; {WRITE}").ok()
    world.until(lambda: world.machine()["status"] == "stopped")
    world.scenario(vast={"stock": ["no card"]})
    assert status(world)["state"] != "lost"
    world.cli("wait", "156").failed()
    assert len(world.calls("create")) == len(world.machines()) == 1
    world.scenario()
    world.cli("wait", "156").ok()
    assert (flags.starts(), pulled(world), status(world)["state"]) == ([1], {"out/a.txt": "result\n"}, "succeeded")
    world.assert_nothing_left()


def test_a_run_with_no_store_recovers_where_its_client_saw_it_outbid(world, tmp_path):
    flags = Flags(tmp_path)
    world.configure(**ON_VAST, spot=True)
    first = f"[ $GPULADDER_ATTEMPT = 2 ] || {{ sleep 3; {flags.sets('running')}; sleep 600; }}"
    running = world.start("gpuladder", "run", "156", "--output", "out", "--", f"{flags.count}; {first}; {WRITE}")
    flags.until("running")
    world.behind_our_back(world.machine(), "preempt")
    world.finish(running).ok()
    assert (flags.starts(), pulled(world)) == ([1, 2], {"out/a.txt": "result\n"})
    world.assert_nothing_left()


def test_a_bad_host_is_replaced_and_an_engine_killed_after_the_create_leaves_no_second_instance(world):
    world.scenario(vast={"hosts": [host(1), host(2, 2.1)], "badHosts": 1, "badHostState": "failed"})
    assert "passed over" in world.up(**ON_VAST).ok().text
    world.destroy().ok()

    world.scenario(
        vast={"hosts": [host(1), host(2, 2.1)], "faults": [{"operation": "attachSshKey", "delaySeconds": 300}]}
    )
    process = world.start_up(real=True)
    world.until(world.machines)
    world.kill(process, providers=True)
    made = world.machine()
    world.scenario(vast={"hosts": [host(1), host(2, 2.1)]})
    world.pulumi("cancel", "--yes").ok()
    world.up().ok()
    assert (world.machine()["id"], made["host"]) == (made["id"], 2)
    world.destroy().ok()
    world.assert_nothing_left()


def test_reap_saves_the_work_before_it_stops_a_machine_whose_guard_fails(world):
    world.up(**ON_VAST, guard="false", ttlDays=SECOND).ok()
    (world.checkout() / "notes.txt").write_text("not pushed\n")
    world.cli("reap").failed("are saved", "no safe archive")
    assert world.machine()["status"] == "stopped"


def test_a_make_of_a_skypilot_task_for_vast(world):
    world.configure_team(vastTrustWith="repo")
    task = "resources: {cloud: vast, accelerators: RTX4090:1, disk_size: 64}\nrun: nvidia-smi -L\n"
    (world.project / "task.yaml").write_text(task)
    world.cli("make", "-f", "task.yaml").ok()
    assert len(world.calls("create")) == 1
    world.assert_nothing_left()


def test_an_instance_whose_state_is_lost_is_listed_as_an_orphan_and_not_rented_again(world):
    world.configure_team(**ON_VAST)
    world.up().ok()
    world.pulumi("stack", "rm", "--force", "--yes").ok()
    (row,) = world.cli("list", "--json").ok().json()["machines"]
    assert (row["name"], row["orphan"]) == ("epm-issue-156", True)
    world.up().failed("--adopt")
    assert len(world.machines()) == 1


def test_a_make_of_several_jobs_with_a_store_that_the_hosts_are_trusted_with(world, bucket):
    desk = Desk(world, **ON_VAST | {"vastTrustWith": "repo,results"}, **use(world, bucket))
    jobs = """
    jobs:
      prepare: {code: [prepare.sh], run: sh prepare.sh, outputs: [data]}
      train: {needs: [prepare], each: {LR: [1, 2]}, code: [train.sh], run: sh train.sh, outputs: [out]}
    """
    train = 'mkdir out; echo "$LR $(cat data/a) ${AWS_SECRET_ACCESS_KEY-none}" >out/model'
    write(desk, jobs, prepare="mkdir data; echo words >data/a", train=train)
    assert set(did(desk.cli("make", "--json").ok()).values()) == {("run", "succeeded")}
    assert desk.result("train/LR=2/out/model") == "2 words none\n"
    assert set(did(desk.cli("make", "--json").ok()).values()) == {("reuse", "succeeded")}
    world.assert_nothing_left()


def test_a_private_image_is_asked_for_by_its_digest_once_its_login_is_named(world, registry):
    image, digest = registry.push("lab/for-vast:1", (*SHELL, "apt-get"))
    world.configure(**ON_VAST)
    world.env |= LOGIN
    world.cli("run", "156", "--image", image, "--", "true").failed("the login for `image`", code=78)
    world.cli("run", "156", "--image", image, "--secret", "GPULADDER_REGISTRY_PASSWORD", "--", "true").ok()
    (created,) = (call["body"] for call in world.calls("create"))
    assert (created["image"].partition("@")[2], PASSWORD in created["image_login"]) == (digest, True)
    assert (status(world)["image"], PASSWORD in world.transcript) == (f"{image}@{digest}", False)
    world.assert_nothing_left()
