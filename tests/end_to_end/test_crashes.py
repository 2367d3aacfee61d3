"""Runs that die, and runs that race. The fault matrix kills at every call; these are the stories."""

import json
import os
import signal

import psutil
import pytest

from tests.support.sshd import matching
from tests.support.world import CREATES, ON


def hold(operation, **more):
    return {"faults": [{"operation": operation, "applied": True, "delaySeconds": 300, "times": 1}]} | more


@pytest.mark.slow
def test_provision_frees_the_lock_of_a_dead_run_and_adopts_its_pod(world):
    world.scenario(runpod=hold("podFindAndDeployOnDemand"))
    world.configure(ttlDays=0.5, bootstrap=False, **ON["runpod"])
    process = world.start_up(real=True)
    world.until(world.machines)
    world.cli("provision", "156", "--no-bootstrap").failed("is locked by process", code=73)
    world.kill(process, providers=True)
    world.scenario()
    said = world.cli("provision", "156", "--no-bootstrap").ok().text
    assert "freeing the lock" in said
    assert "adopted" in said
    assert (world.outputs()["machineId"], len(world.calls(*CREATES))) == (world.machine()["id"], 1)


def test_a_provider_whose_engine_has_died_rents_nothing_more(world):
    world.scenario(gcp=hold("instances.insert", stock=[]))
    world.configure()
    process = world.start_up(real=True)
    world.until(lambda: world.calls(*CREATES))
    providers = matching(
        psutil.Process(process.pid).children(recursive=True), lambda it: "pulumi.dynamic" in it.cmdline()
    )
    world.kill(process)
    assert providers[0].is_running()
    world.scenario(gcp={"stock": []})
    world.pulumi("cancel", "--yes").ok()
    # This waits for the old provider's walk to end, since they share the lease's lock.
    world.destroy().ok()
    assert len(world.calls(*CREATES)) == 1
    world.assert_nothing_left()


@pytest.mark.slow
@pytest.mark.parametrize("presses", [1, 2])
def test_after_ctrl_c_destroy_leaves_nothing(world, presses):
    world.scenario(runpod={"bootSeconds": 6})
    world.configure(**ON["runpod"])
    process = world.start("gpuladder", "provision", "156", real=True)
    world.until(world.machines)
    os.killpg(process.pid, signal.SIGINT)
    while "Ctrl-C" not in (line := process.stderr.readline()):
        assert line, world.finish(process).text
    if presses == 2:
        os.killpg(process.pid, signal.SIGINT)
    world.finish(process).failed("may be billing", code=130)
    world.cli("terminate", "156", "--yes").ok()
    world.assert_nothing_left()


@pytest.mark.slow
@pytest.mark.parametrize("computers", [1, 10])
def test_ten_stacks_at_once_settle_under_the_burn_cap(world, computers):
    world.scenario(gcp={"stock": []}, runpod={"latencyMs": 300, "bootSeconds": 1})
    stacks = [f"issue-7-{letter}" for letter in "abcdefghij"]
    for stack in stacks:
        world.configure(stack, burnCap=14, bootstrap=False)
    homes = [world.box.root / f"computer-{index % computers}" for index in range(10)]
    running = [world.start_up(s, env={"XDG_STATE_HOME": str(home)}) for s, home in zip(stacks, homes, strict=True)]
    runs = [world.finish(process) for process in running]

    winners = {stack for stack, run in zip(stacks, runs, strict=True) if run.code == 0}
    assert sorted(machine["name"] for machine in world.machines()) == sorted(f"epm-{stack}" for stack in winners)
    # Three H100s fit under $14.
    assert len(winners) == 3 if computers == 1 else 1 <= len(winners) <= 3
    for run in runs:
        assert run.code == 0 or run.failed("burn-cap")
    if computers == 1:
        assert json.loads((homes[0] / "gpuladder/attempts/issue-7.json").read_text())["attempts"] == 8
        assert sum(run.text.count("attempt-cap") > 0 for run in runs) >= 8
