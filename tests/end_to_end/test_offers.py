"""Choosing by need and price, CPU machines, names and volumes, on the real engine."""

import re
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.lifetimes import idle_after, turns_pass
from tests.support.repos import write_wheel
from tests.support.runs import WRITE
from tests.support.world import CREATES, ON, SECOND

slow = pytest.mark.slow
CACHE = [{"id": "vol1", "name": "cache"}]


def busy_until(flag):
    """A background command that takes about a quarter of a core, which is five times what counts as use."""
    loop = f"until [ -e {flag} ]; do for ((n = 0; n < 20000; n++)); do :; done; sleep 0.1; done"
    return f"nohup bash -c '{loop}' &>/dev/null &"


def table_in(text):
    lines = [line.strip() for line in text.splitlines()]
    start = next(number for number, line in enumerate(lines) if line.startswith("rung "))
    return lines[start : next(number for number, line in enumerate(lines) if "prices are" in line and number > start)]


def test_a_named_machine_is_the_cheapest_that_will_do_and_its_cost_outlives_it(world):
    flags = ["--gpu", "40gb+", "--max-price", "$2", "--order", "cheapest", "--ttl-days", "1"]
    first, *_ = world.cli("offers", *flags, "--json").ok().json()["offers"]
    assert list(first)[:6] == ["lane", "rung", "gpuType", "gpuCount", "nodes", "gpuMemoryGb"]
    assert [first[key] for key in ("gpuType", "pricePerHour", "stock", "skipped")] == ["L40S", 0.8242, "high", None]
    assert not list(world.project.glob("Pulumi.*.yaml"))

    said = world.cli("provision", "Tokenise", *flags, "--no-bootstrap").ok().text
    assert said.index("$0.82 an hour with its disk, and at most $19.78") < said.index("Created epm-tokenise")
    assert [world.machine()[key] for key in ("name", "costPerHr")] == ["epm-tokenise", 0.79]
    world.destroy(stack="tokenise").ok()
    report = world.cli("cost", "--json").ok().json()
    (row,) = report["rows"]
    assert (row["key"], row["dollars"], row["estimated"]) == ("epm-tokenise", report["total"], True)
    assert 0 < row["dollars"] == pytest.approx(row["hours"] * 0.8242, rel=0.1)


@slow
def test_offers_a_dry_run_and_a_preview_show_one_table_and_refuse_alike_where_nothing_matches(world):
    world.configure(gpu="80GB+:2", maxPrice=6)
    asks = [lambda: world.cli("offers", "156"), lambda: world.cli("provision", "156", "--dry-run")]
    asks.append(lambda: world.pulumi("preview"))
    offers, *others = (table_in(ask().ok().text) for ask in asks)
    assert (len(offers) > 10, others) == (True, [offers] * 2)

    world.configure(maxPrice=2)
    for ask in (*asks, world.up):
        ask().failed("`maxPrice: 2` excluded the most", "The nearest is runpod_a100_pcie_community")
    world.cli("provision", "156").failed(code=78)
    assert world.cli("offers", "156", "--json").failed(code=78).json()["offers"]
    assert world.calls(*CREATES) == []


@slow
def test_a_pod_that_comes_dearer_than_max_price_is_never_handed_over(world):
    world.scenario(runpod={"createPriceFactor": 3})
    world.cli("provision", "156", "--gpu", "4090", "--max-price", "0.5").failed(
        "over-price", "Nothing is bill", code=75
    )
    assert (len(world.calls(*CREATES)), world.machines()) == (1, [])
    assert world.cli("cost", "--json").ok().json()["total"] > 0


@slow
def test_a_prefixed_name_works_everywhere_and_a_strangers_machine_of_that_name_is_left_alone(world):
    world.scenario(gcp={"instances": [{"name": "lab-tokenise", "zone": "us-central1-a"}]})
    theirs = world.seeded()
    world.configure("tokenise", namePrefix="lab-", **ON["gcp"])
    run = world.cli("run", "tokenise", "--keep", "--output", "out", "--json", "--", WRITE).ok()
    assert (run.json()["name"], "and at most $" in run.text) == ("lab-tokenise", True)
    assert re.fullmatch("lab-tokenise-[0-9a-f]{8}", world.machine()["name"])
    assert "lab-tokenise bills $0.75 an hour" in world.cli("provision", "lab-tokenise").ok().text
    assert world.cli("terminate", "lab-tokenise", "--yes", "--json").ok().json()["name"] == "lab-tokenise"
    assert (world.machines(), world.seeded()) == ([], theirs)


@slow
@pytest.mark.parametrize("lane", ON)
def test_a_cpu_machine_is_ready_with_no_nvidia_smi_and_idle_only_when_its_cpus_are(world, flags, lane):
    world.up(gpu="none", setup=f"! command -v nvidia-smi; {busy_until(flags.path('rest'))}", **ON[lane]).ok()
    assert [world.outputs()[key] for key in ("ready", "gpuCount", "gpuType")] == [True, 0, "none"]
    idle_after(workspace := world.machine()["workspace"], 4)
    turns_pass(world, 8)
    assert world.machine()["status"] == "running"
    flags.set("rest")
    world.until(lambda: world.machine()["status"] == "stopped")
    # A pod's stop has erased its disk, with the limit.
    if lane == "gcp":
        idle_after(workspace, 0)
    world.cli("resume", "156").ok()
    world.cli("health", "156").ok()
    world.destroy().ok()
    world.assert_nothing_left()


@slow
def test_a_cpu_job_asks_for_no_gpu_and_ends_once_it_is_idle_and_its_guard_passes(world, cluster, on_cluster, flags):
    cluster.occupy(4)
    spin = f"setsid {busy_until(flags.path('rest'))}"
    guard = f"echo try >>{flags.path('tries')}; test -e {flags.path('saved')}"
    world.up(gpu="none", cpus=3, lanes="slurm", setup=spin, guard=guard, **on_cluster).ok()
    job, (workspace,) = world.outputs()["machineId"], cluster.scratch.iterdir()
    idle_after(workspace, 4)
    time.sleep(8)
    assert flags.lines("tries") == []
    flags.set("rest")
    world.until(lambda: len(flags.lines("tries")) >= 2)
    assert {"NumCPUs=3", "JobState=RUNNING"} <= set(cluster.slurm("scontrol", "show", "job", job).split())
    flags.set("saved")
    world.until(lambda: job not in [it["id"] for it in cluster.queue()])


@slow
def test_a_cpu_pod_with_no_volume_is_never_stopped_with_work_on_it(world):
    assert "no disk that outlives a stop" in world.up(gpu="none", **ON["runpod"]).ok().text
    world.ssh("echo mine >notes").ok()
    idle_after(world.machine()["workspace"], 1)
    turns_pass(world, 6)
    world.cli("stop", "156").failed("would erase", code=78)
    world.up(idleMinutes=1 / 60, guard="false").ok()
    turns_pass(world, 4)
    assert (world.machine()["boots"], (world.checkout() / "notes").read_text()) == (1, "mine\n")

    world.up("issue-2", gpu="none", guard="false", ttlDays=SECOND, graceMinutes=0, bootstrap=False, **ON["runpod"])
    world.cli("reap").failed("still bills until it is deleted at `maxTtlDays`", code=71)
    assert [machine["status"] for machine in world.machines()] == ["running"] * 2


@slow
def test_two_machines_share_a_volumes_caches_and_nothing_else_and_only_its_command_deletes_it(world, tmp_path):
    made = world.cli("volume", "create", "cache", "--size-gb", "2000", "--json").ok().json()
    assert made["costPerMonth"] == 120
    world.cli("volume", "create", "Cache").failed("exists already", code=78)
    world.cli("volume", "create", "b", "--data-center", "us-tx-1").failed("EU-RO-1, US-KS-2", code=78)
    (world.project / "b.env").write_text("HF_TOKEN=hf_the_second_token\n")
    wheel = write_wheel(tmp_path, "tiny")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as index:
        threading.Thread(target=index.serve_forever, daemon=True).start()
        install = f"uv venv && uv pip install http://127.0.0.1:{index.server_port}/{wheel}"
        world.cli("provision", "a", "--volume", "cache", "--gpu", "L4", "--set", f"setup={install}").ok()
        index.shutdown()
    # With the index gone, the second machine can install only from the volume.
    world.up("b", volume=made["id"], gpu="none", envFile="b.env", setup=f"{install} --offline").ok()
    world.ssh("python -c 'import tiny'", "b").ok()
    world.ssh(
        'for d in "$HF_HOME" "$UV_CACHE_DIR" "$PIP_CACHE_DIR"; do mkdir -p $d; echo a >$d/x; done; >mine', "a"
    ).ok()
    shared = "cat $HF_HOME/x $UV_CACHE_DIR/x $PIP_CACHE_DIR/x; ls mine 2>/dev/null; grep -c the_second .env"
    assert world.ssh(shared, "b").ok().stdout.split() == ["a", "a", "a", "1"]
    (folder,) = (volume["folder"] for volume in world.box.state()["volumes"])
    assert world.run("grep", "-rl", "-e", "hf_the_second", "-e", "hf_sandbox_sample", folder).stdout == ""

    world.cli("stop", "b").ok()
    world.cli("volume", "delete", "cache", "--yes").failed("epm-a, epm-b", code=68)
    for name in "ab":
        world.cli("terminate", name, "--yes").ok()
    assert "Network volumes: 1, costing $120.00 a month" in world.cli("list").ok().stdout
    assert "$120.00" in world.cli("volume", "list").ok().stdout
    world.cli("volume", "delete", "cache").failed("Nothing was deleted")
    assert Path(folder, ".cache", "huggingface", "x").exists()
    assert Path(folder, ".cache", "uv", "x").exists()
    world.cli("volume", "delete", "cache", "--yes").ok()
    assert world.box.state()["volumes"] == []


@slow
def test_a_run_on_a_volume_goes_on_in_its_own_folder_when_its_pod_is_lost(world, flags, tmp_path):
    world.scenario(runpod={"volumes": CACHE})
    line = f"[ $GPULADDER_ATTEMPT = 2 ] || {{ echo kept >notes; {flags.sets('up')}; sleep 600; }}; cp notes out"
    world.up(run=line, outputs="out", results=f"file://{tmp_path}", volume="cache", gpu="L4").ok()
    flags.until("up")
    world.vanish(world.machine())
    status = world.cli("wait", "156", "--json").ok().json()
    assert (status["attempt"], (world.project / "results/issue-156/out").read_text()) == (2, "kept\n")
    assert (world.machines(), len(world.box.state()["volumes"])) == ([], 1)
