"""How a make uses its machines, on the real engine."""

import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

from tests.support.desk import Desk
from tests.support.making import did, reasons, write
from tests.support.runs import shared_folder
from tests.support.world import CREATES, ON

pytestmark = pytest.mark.slow


def side_by_side(flags):
    """A sweep of four whose members end only once two have started."""
    started = flags.path("gpus")
    line = f"echo $CUDA_VISIBLE_DEVICES >>{started}; until (($(wc -l <{started}) > 1)); do sleep 0.1; done; echo $N >n"
    sweep = f'{{each: {{N: [1, 2, 3, 4]}}, gpuType: H100, gpuCount: 1, machines: 1, perMachine: 2, run: "{line}"}}'
    return f"jobs:\n  sweep: {sweep}\n"


def on_a_terminal(desk, *words, watch):
    ours, theirs = pty.openpty()
    env, shown = desk.world.env | {"TERM": "xterm", "COLUMNS": "100", "LINES": "30"}, b""
    with subprocess.Popen(["gpuladder", *words], cwd=desk.code, env=env, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with suppress(OSError):
            while data := os.read(ours, 1 << 16):
                watch(shown := shown + data)
    os.close(ours)
    assert process.returncode == 0, shown
    return shown.decode()


def test_two_people_run_each_job_once_as_many_at_a_time_as_there_are_gpus(world, flags):
    desk = Desk(world, **ON["runpod"], **shared_folder(world))
    write(desk, side_by_side(flags))
    theirs = world.repos.sh("cp -a . ../theirs; realpath ../theirs", desk.code).strip()
    other = {"XDG_STATE_HOME": str(world.box.root / "other")}
    first = world.start("gpuladder", "make", "--json", cwd=desk.code)
    second = world.start("gpuladder", "make", "--json", "--set", "owner=bo", cwd=theirs, env=other)
    mine, yours = (did(world.finish(it).ok()) for it in (first, second))
    assert [sorted((mine[name][0], yours[name][0])) for name in mine] == [["reuse", "run"]] * 4
    assert (len(flags.lines("gpus")), desk.result("sweep/N=4/n")) == (4, "4\n")
    assert world.repos.sh("cat results/sweep/*/n", theirs).split() == ["1", "2", "3", "4"]
    world.assert_nothing_left()


@pytest.mark.parametrize("lane", ["hosts", "slurm"])
def test_members_share_a_claim_on_a_borrowed_computer(world, flags, lane, request):
    site = request.getfixturevalue("on_lab" if lane == "hosts" else "on_cluster")
    desk = Desk(world, **site | {"lanes": lane})
    write(desk, side_by_side(flags))
    report = desk.cli("make", "--json").ok().json()
    assert ({it["machine"] for it in report["jobs"]}, report["machines"]) == ({"epm-sweep-1"}, [])
    assert (len(set(flags.lines("gpus"))), desk.result("sweep/N=4/n")) == (2, "4\n")
    assert desk.cli("list", "--json").ok().json()["machines"] == []


def test_force_accept_cancel_and_a_short_cpu_job_on_the_idle_gpu(world, flags):
    desk = Desk(world, **ON["runpod"], **shared_folder(world))
    jobs = """
    jobs:
      train: {gpu: 24GB+, code: [train.sh], run: sh train.sh, linger: 5m}
      plot: {gpu: none, needs: [train], code: [plot.sh], run: sh plot.sh}
    """
    write(desk, jobs, train=f"echo the last line; {flags.waits_for('seen')}; date +%N >model", plot="cp model plot")
    shown = on_a_terminal(desk, "make", watch=lambda so_far: b"the last line" in so_far and flags.set("seen"))
    assert re.search(r"train +running +epm-train +\d+s +~\$0.\d+ +the last line", shown), shown
    assert "train: running" not in shown
    assert len(world.calls(*CREATES)) == 2

    forced = desk.cli("make", "--force", "--json").ok()
    assert reasons(forced) == dict.fromkeys(("train", "plot"), "--force asks for it")
    assert ({it["machine"] for it in forced.json()["jobs"]}, len(world.calls(*CREATES))) == ({"epm-train"}, 2)

    model = desk.result("train/model")
    write(desk, jobs, train=f"{flags.sets('began')}; sleep 900")
    assert "accepted, although train.sh changed" in desk.cli("make", "train", "--accept").ok().stdout
    assert ("Nothing to do" in desk.cli("make").ok().stdout, desk.result("plot/plot")) == (True, model)

    desk.cli("make", "train", "plot", "--force", "--detach").ok()
    flags.until("began")
    assert [state for _, state in did(desk.cli("cancel", "--json").ok()).values()] == ["cancelled"] * 2
    assert desk.result("train/model") == model
    desk.cli("terminate", "--all", "--yes").ok()
    world.assert_nothing_left()


def test_a_runs_budget_counts_its_lost_machine_too(world):
    desk = Desk(world, **ON["runpod"], **shared_folder(world), gpuType="H100", gpuCount=1)
    desk.run("a", "true", "--max-cost", "0.001").failed("maxCost", code=78)
    desk.start("a", "sleep 900", "--max-cost", "1")
    first = world.machine()
    world.vanish(first)
    desk.cli("reap").ok()
    markers = [it["marker"] for it in (first, world.machine())]
    allowed = [int(it["GPULADDER_EXPIRES"]) - int(it["GPULADDER_CLAIMED"]) for it in markers]
    assert allowed[1] < allowed[0] < 3600 / first["costPerHr"]
    desk.cli("terminate", "a", "--yes", "--skip-guard").ok()
