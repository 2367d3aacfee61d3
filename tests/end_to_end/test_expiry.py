"""Expiry, extension, the watchdog and the reaper."""

import pytest

from tests.support.lifetimes import actions, expires, expiry_passes, fresh_clone, idle_after, overdue, turns_pass
from tests.support.world import ON, SECOND

slow = pytest.mark.slow


@slow
def test_an_expiry_is_told_when_near_and_once_past_up_is_refused_until_it_is_extended_in_place(world, flags):
    notify = f"echo $GPULADDER_RUN_STATE $GPULADDER_EXPIRES_AT >>{flags.path('told')}"
    world.configure(notify=notify, **ON["runpod"])
    world.cli("provision", "156", "--ttl", "60s").ok()
    claimed = expires(world) - 60
    assert int(world.machine()["marker"]["GPULADDER_EXPIRES"]) == expires(world)
    assert "gpuladder extend 156" in world.cli("list").ok().text
    assert "gpuladder extend 156" in world.cli("ssh", "156", "--", "true").ok().text
    world.until(lambda: flags.lines("told"))
    assert flags.lines("told") == ["expiring", world.outputs()["expiresAt"]]

    expiry_passes(world)
    world.up().failed("expired at", "gpuladder extend 156")
    world.configure(ttlDays=2, graceMinutes=0)
    plan = world.pulumi("up", "--yes").ok().text
    assert "1 to update" in plan
    assert "delete" not in plan
    assert expires(world) == claimed + 2 * 86400
    turns_pass(world)
    assert (world.machine()["boots"], len(world.steps()), world.machine()["status"]) == (1, 5, "running")


def test_the_watchdog_ends_billing_though_the_engine_died_before_any_bootstrap(world):
    """test_cost.py has a VM that powers itself off with no bootstrap, and tests/lanes/runpod a pod with REST alone."""
    world.scenario(runpod={"faults": [{"operation": "pod", "delaySeconds": 300}]})
    world.configure(ttlDays=3 * SECOND, graceMinutes=0.1, **ON["runpod"])
    process = world.start_up(real=True)
    world.until(lambda: world.calls("pod"))
    world.kill(process, providers=True)
    assert world.steps() == []
    world.until(lambda: not world.machines())


@slow
def test_a_pods_watchdog_is_armed_again_by_a_restart_after_its_own_death(world):
    kills = "kill $(cut -d' ' -f1 ~/.gpuladder/watchdog)"
    world.up(ttlDays=SECOND, setup=kills, **ON["runpod"]).failed("watchdog is not running")
    world.behind_our_back(world.machine(), "restart")
    overdue(world)
    world.until(lambda: not world.machines())


@slow
def test_after_a_failed_step_a_vm_stops_only_with_no_gpu_use_and_no_session_and_once_restarted_when_overdue(world):
    world.scenario(machines={"gpuUtilization": 90})
    world.up(ttlDays=SECOND, idleMinutes=2 / 60, setup="false", **ON["gcp"]).failed("step setup failed")
    turns_pass(world, 6)
    session = world.start("gpuladder", "ssh", "156", "--", "echo in; cat")
    assert session.stdout.readline() == "in\n"
    world.scenario()
    turns_pass(world, 6)
    assert world.machine()["status"] == "running"
    world.finish(session).ok()
    world.until(lambda: world.machine()["status"] == "stopped")

    idle_after(world.machine()["workspace"], 0)
    world.behind_our_back(world.machine(), "restart")
    turns_pass(world)
    assert world.machine()["status"] == "running"
    overdue(world)
    world.until(lambda: world.machine()["status"] == "stopped")


@pytest.mark.slow
def test_reap_destroys_what_has_expired_from_a_fresh_clone_and_nothing_else(world):
    marker = {"GPULADDER_TOKEN": "f" * 32, "GPULADDER_OWNER": "teammate", "GPULADDER_EXPIRES": "1"}
    world.scenario(runpod={"pods": [{"name": "epm-issue-1", "id": "theirs", "env": marker}, {"name": "pod-2"}]})
    world.up("issue-1", ttlDays=SECOND, setup="false", **ON["runpod"]).failed("step setup failed")
    world.up("issue-2", bootstrap=False, **ON["runpod"]).ok()
    world.up("issue-3", ttlDays=SECOND, guard="echo not uploaded; false", **ON["runpod"]).ok()
    clone, theirs = fresh_clone(world), world.seeded()

    planned = world.cli("reap", "--dry-run", "--json", **clone).ok()
    assert actions(planned) == {"issue-1": "would-destroy", "issue-3": "would-destroy"}
    assert [machine["status"] for machine in world.machines()] == ["running"] * 3

    done = world.cli("reap", "--json", **clone).failed("issue-3 could not be reaped", code=71)
    assert actions(done) == {"issue-1": "destroyed", "issue-3": "guarded"}
    assert "not uploaded" in done.stdout
    assert [orphan["machineId"] for orphan in done.json()["orphans"]] == ["theirs"]
    assert {m["name"]: m["status"] for m in world.machines()} == {"epm-issue-2": "running", "epm-issue-3": "stopped"}
    assert "issue-3: guarded" in world.cli("reap", **clone).failed(code=71).text
    assert world.seeded() == theirs

    world.cli("reap", "--delete", world.machines()[0]["id"], "--yes").failed("has a stack")
    world.cli("reap", "--delete", "theirs", stdin="n\n").failed("Nothing was deleted")
    world.cli("reap", "--delete", "theirs", "--yes").ok()
    assert len(theirs - world.seeded()) == 1


@slow
def test_reap_goes_past_a_stack_that_fails_and_leaves_a_locked_one_alone_until_its_up_has_died(world):
    world.up("issue-1", ttlDays=SECOND, bootstrap=False, **ON["gcp"]).ok()
    world.up("issue-2", ttlDays=SECOND, guard="true", **ON["runpod"]).ok()
    world.scenario(runpod={"bootSeconds": 300})
    world.configure("issue-3", ttlDays=SECOND, guard="false", **ON["runpod"])
    locked = world.start_up("issue-3", real=True)
    world.until(lambda: len(world.machines()) == 3)
    world.a_second_passes()
    world.scenario(gcp={"faults": [{"operation": "instances.delete", "answer": "permission"}]})
    run = world.cli("reap", "--json").failed("issue-1 could not be reaped")
    assert actions(run) == {"issue-1": "failed", "issue-2": "destroyed", "issue-3": "locked"}

    # Its first `up` now dies with the pod in no resource's state. Nobody was given that pod, so no guard keeps it.
    world.kill(locked, providers=True)
    world.scenario()
    world.cli("stop", "3").ok()
    assert {m["name"]: m["status"] for m in world.machines()} == {"epm-issue-1": "running", "epm-issue-3": "stopped"}
    with (world.project / "Pulumi.yaml").open("a") as defaults:
        defaults.write("  mistyped: 1\n")
    run = world.cli("reap", "--json").failed("`mistyped` is not a setting")
    assert actions(run) == {"issue-1": "destroyed", "issue-3": "destroyed"}
    assert "could not be reaped" not in run.text
    world.assert_nothing_left()
