"""Expiry, extension, the watchdog and the reaper."""

import pytest

from tests.support.lifetimes import actions, expires, fresh_clone, overdue, turns_pass
from tests.support.world import ON, SECOND

slow = pytest.mark.slow


@pytest.mark.slow
def test_an_expired_machine_is_refused_until_extended_in_place_watchdog_included(world):
    world.up(ttlDays=SECOND, **ON["runpod"]).ok()
    machine, claimed = world.machine(), expires(world) - 1
    assert int(machine["marker"]["GPULADDER_EXPIRES"]) == expires(world)
    world.up().failed("expired at", "gpuladder extend 156")

    world.configure(ttlDays=2, graceMinutes=0)
    plan = world.pulumi("up", "--yes").ok().text
    assert "1 to update" in plan
    assert "delete" not in plan
    assert expires(world) == claimed + 2 * 86400
    turns_pass(world)
    assert (world.machine()["boots"], len(world.steps()), world.machine()["status"]) == (1, 5, "running")


@pytest.mark.parametrize("api", ["graphql", pytest.param("rest", marks=slow)])
def test_the_watchdog_ends_billing_though_the_engine_died_before_any_bootstrap(world, api):
    """test_cost.py has a VM that powers itself off with no bootstrap."""
    held = {"operation": "pod" if api == "graphql" else "getPod", "delaySeconds": 300}
    world.scenario(runpod={"faults": [held], "graphqlRetired": api == "rest"})
    world.configure(ttlDays=3 * SECOND, graceMinutes=0.1, **ON["runpod"])
    process = world.start_up(real=True)
    world.until(lambda: world.calls(held["operation"]))
    world.kill(process, providers=True)
    assert world.steps() == []
    world.until(lambda: not world.machines())


@slow
@pytest.mark.parametrize(("lane", "left"), [("runpod", []), ("gcp", ["stopped"])])
def test_the_watchdog_is_armed_again_by_a_restart_after_a_failed_step_or_its_own_death(world, lane, left):
    kills = "kill $(cut -d' ' -f1 ~/.gpuladder/watchdog)"
    setup, words = (kills, "watchdog is not running") if lane == "runpod" else ("false", "step setup failed")
    world.up(ttlDays=SECOND, setup=setup, **ON[lane]).failed(words)
    machine = world.machine()
    world.behind_our_back(machine, "restart")
    overdue(world)
    world.until(lambda: [machine["status"] for machine in world.machines()] == left)


@pytest.mark.slow
def test_the_watchdog_stops_a_machine_whose_guard_fails_and_keeps_its_disk(world):
    # Anywhere else in the checkout the file would be work, which alone keeps the machine.
    world.up(ttlDays=SECOND, guard='echo "$HF_TOKEN" >".git/it\'s run"\nfalse', **ON["runpod"]).ok()
    checkout = world.checkout()
    overdue(world)
    world.until(lambda: world.machine()["status"] == "stopped")
    assert (checkout / ".git" / "it's run").read_text() == "hf_sandbox_sample_token\n"


@slow
def test_idleness_stops_a_vm_only_with_no_gpu_use_and_no_session(world):
    world.scenario(machines={"gpuUtilization": 90})
    world.up(idleMinutes=2 / 60, **ON["gcp"]).ok()
    turns_pass(world, 6)
    session = world.start("gpuladder", "ssh", "156", "--", "echo in; cat")
    assert session.stdout.readline() == "in\n"
    world.scenario()
    turns_pass(world, 6)
    assert world.machine()["status"] == "running"
    world.finish(session).ok()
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
def test_reap_goes_past_a_stack_that_fails_and_leaves_a_locked_one_alone(world):
    world.up("issue-1", ttlDays=SECOND, bootstrap=False, **ON["gcp"]).ok()
    world.up("issue-2", ttlDays=SECOND, guard="true", **ON["runpod"]).ok()
    world.scenario(runpod={"bootSeconds": 300})
    world.configure("issue-3", ttlDays=SECOND, **ON["runpod"])
    locked = world.start_up("issue-3", real=True)
    world.until(lambda: len(world.machines()) == 3)
    world.a_second_passes()
    world.scenario(gcp={"faults": [{"operation": "instances.delete", "answer": "permission"}]})
    run = world.cli("reap", "--json").failed("issue-1 could not be reaped")
    assert actions(run) == {"issue-1": "failed", "issue-2": "destroyed", "issue-3": "locked"}

    # Its first `up` now dies with the pod in no resource's state.
    world.kill(locked, providers=True)
    world.pulumi("cancel", "--yes", stack="issue-3").ok()
    world.scenario()
    with (world.project / "Pulumi.yaml").open("a") as defaults:
        defaults.write("  mistyped: 1\n")
    assert actions(world.cli("reap", "--json").failed("`mistyped` is not a setting")) == {
        "issue-1": "destroyed",
        "issue-3": "destroyed",
    }
    world.assert_nothing_left()
