"""One run for each value, under the burn cap."""

import pytest

from tests.support.runs import pulled, shared_folder
from tests.support.world import ON

pytestmark = pytest.mark.slow


def states(run):
    return {row["stack"]: row["state"] for row in run.json()["runs"]}


def test_one_failure_leaves_the_others_and_the_same_command_runs_only_what_has_not_succeeded(world, flags):
    world.configure(**ON["runpod"], **shared_folder(world))
    line = f"echo $LR >>{flags.path('ran')}; mkdir out; echo $LR >out/lr; [ $LR != b ] || [ -e {flags.path('fixed')} ]"
    sweep = ("run", "156", "--each", "LR=a, b", "--output", "out", "--json", "--", line)
    assert states(world.cli(*sweep).failed(code=1)) == {"issue-156-1": "succeeded", "issue-156-2": "failed"}
    assert [pulled(world, f"issue-156-{number}") for number in (1, 2)] == [{"out/lr": "a\n"}, {"out/lr": "b\n"}]
    world.assert_nothing_left()
    flags.set("fixed")
    assert set(states(world.cli(*sweep).ok()).values()) == {"succeeded"}
    assert sorted(flags.lines("ran")) == ["a", "b", "b"]
    world.assert_nothing_left()


def test_members_that_start_together_stay_under_the_burn_cap_and_all_get_their_turn(world):
    world.scenario(runpod={"listDelaySeconds": 3})
    world.configure(gpuType="H100", gpuCount=1, burnCap=8, **ON["runpod"])
    sweep, most = world.start("gpuladder", "run", "156", "--each", "N=1,2,3", "--json", "--", "sleep 3"), 0

    def has_ended():
        nonlocal most
        most = max(most, sum(machine["costPerHr"] for machine in world.machines()))
        return sweep.poll() is not None

    world.until(has_ended, 300)
    assert list(states(world.finish(sweep).ok()).values()) == ["succeeded"] * 3
    assert 4 < most <= 8
    world.assert_nothing_left()


def test_all_acts_on_a_whole_family_and_on_no_other_stack(world):
    world.configure(**ON["runpod"], **shared_folder(world))
    world.up("issue-1560", bootstrap=False, **ON["runpod"]).ok()
    line = "mkdir out; echo $N >out/n; sleep 900"
    world.cli("run", "156", "--each", "N=1,2", "--output", "out", "--keep", "--detach", "--", line).ok()
    assert list(states(world.cli("status", "156", "--all", "--json").ok()).values()) == ["running"] * 2
    assert list(states(world.cli("cancel", "156", "--all", "--json").ok()).values()) == ["cancelled"] * 2
    world.cli("pull", "156", "--all").ok()
    assert pulled(world, "issue-156-2") == {"out/n": "2\n"}
    world.cli("wait", "156", "--all").failed("still bill", code=143)
    world.cli("terminate", "156", "--all", "--yes").ok()
    assert world.machine()["name"] == "epm-issue-1560"
