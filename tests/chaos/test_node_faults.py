"""Faults of a run on several nodes, on the real engine.

Never: part of a group billing past its bound, two attempts at once, a checkpoint of mixed steps, or `succeeded` with a
node's outputs missing."""

import re
import shlex
import time

import pytest

from tests.support.nodes import node, on_node
from tests.support.runs import manifest, pulled, shared_folder, status
from tests.support.world import CREATES, ON

pytestmark = [pytest.mark.slow, pytest.mark.chaos]
RANK = "$GPULADDER_NODE_RANK"
WRITE = f"mkdir -p out; echo $GPULADDER_ATTEMPT >out/of-{RANK}"


def outputs_of_attempt(attempt, nodes=2):
    return {f"out/of-{rank}": f"{attempt}\n" for rank in range(nodes)}


def alone(flags):
    """Fails where an earlier attempt's command still lives on any machine with this rank."""
    return f"exec 9>{shlex.quote(str(flags.folder))}/lock-{RANK}; flock -n 9 || {{ {flags.sets('twice')}; exit 9; }}"


def first_attempt_waits(flags, line=":"):
    ready = f"touch {shlex.quote(str(flags.folder))}/up-{RANK}"
    return f"if [ $GPULADDER_ATTEMPT = 1 ]; then {line}; {ready}; sleep 900; fi"


def detach(world, flags, line, **settings):
    world.configure(nodes=2, outputs="out", **ON["gcp"] | shared_folder(world) | settings)
    world.cli("run", "156", "--detach", "--", line).ok()
    for rank in range(2):
        flags.until(f"up-{rank}")


def assert_recovered(world, flags):
    said = world.cli("wait", "156").ok().text
    assert (pulled(world), (flags.folder / "twice").exists()) == (outputs_of_attempt(2), False)
    world.assert_nothing_left()
    return said


def test_a_partial_allocation_is_released_and_nothing_bills(world):
    world.scenario(gcp={"capacity": 2, "rollsBack": False})
    world.configure(nodes=3, gpu="none", **ON["gcp"])
    world.cli("run", "156", "--", WRITE).failed("Nothing is billing")
    assert (bool(world.calls("instances.delete")), world.machines()) == (True, [])
    world.destroy().ok()
    world.assert_nothing_left()


@pytest.mark.parametrize(("made", "then"), [(1, "up"), (2, "destroy"), (2, "up")])
def test_a_crash_between_two_creates_leaves_one_whole_group_or_none(world, made, then):
    # Long enough for the destroy to look before the last node is made.
    gap = 15 if then == "destroy" else 3
    world.scenario(gcp={"bulkGapSeconds": gap})
    world.configure(nodes=3, gpu="none", settleSeconds=gap + 7, bootstrap="false", **ON["gcp"])
    process = world.start_up(real=True)
    world.until(lambda: len(world.machines()) >= made)
    all_made_at = time.monotonic() + (3 - made) * (gap + 1)
    world.kill(process, providers=True)
    world.pulumi("cancel", "--yes").ok()
    if then == "up":
        world.up().ok()
        assert [it["status"] for it in world.machines()] == ["running"] * 3
    world.destroy().ok()
    time.sleep(max(1, all_made_at - time.monotonic()))
    world.assert_nothing_left()


def test_a_node_that_fails_its_bootstrap_is_named_and_no_command_starts(world, flags):
    world.scenario(machines={"brokenMembers": [1]})
    world.configure(nodes=2, gpu="none", **ON["gcp"])
    world.cli("run", "156", "--", flags.count).failed("failed on epm-issue-156-node1", "nothing bills")
    assert (flags.starts(), world.machines()) == ([], [])


def test_the_first_failure_is_the_one_reported_and_the_others_end(world, flags):
    world.configure(nodes=3, gpu="none", **ON["gcp"])
    line = f"{WRITE}; {on_node(2, 'exit 0')}; {on_node(1, 'sleep 1; exit 7')}; trap 'exit 1' TERM; sleep 900 & wait"
    world.cli("run", "156", "--output", "out", "--", line).failed("node 1")
    assert (status(world)["exitCode"], pulled(world)) == (7, outputs_of_attempt(1, 3))
    world.assert_nothing_left()


@pytest.mark.parametrize("fault", ["vanish", "freeze", "preempt"])
def test_a_lost_head_is_replaced_beside_its_worker(world, flags, fault):
    # A frozen process keeps its lock.
    check = ":" if fault == "freeze" else alone(flags)
    detach(world, flags, f"{check}; {first_attempt_waits(flags)}; {WRITE}", spot=str(fault == "preempt").lower())
    head = node(world, 0)
    world.vanish(head) if fault == "vanish" else world.behind_our_back(head, fault)
    assert_recovered(world, flags)
    assert len(world.calls(*CREATES)) == 2


def test_a_split_network_ends_both_sides_and_the_run_goes_on_once(world, flags):
    detach(world, flags, f"{alone(flags)}; {first_attempt_waits(flags)}; {WRITE}")
    world.behind_our_back(node(world, 1), "split")
    assert "lost node 1" in assert_recovered(world, flags)


def test_where_no_replacement_can_be_had_the_survivor_is_stopped_and_a_whole_group_is_rented(world, flags):
    detach(world, flags, f"{alone(flags)}; {first_attempt_waits(flags)}; {WRITE}", replaceMinutes=0)
    world.vanish(node(world, 1))
    assert "Stopping what is left" in assert_recovered(world, flags)


def test_with_nobody_attached_the_survivor_ends_its_own_billing(world, flags):
    detach(world, flags, first_attempt_waits(flags), graceMinutes=0.02, watchdogSeconds=1, recoveries=0)
    world.vanish(node(world, 0))
    world.until(lambda: [it["status"] for it in world.machines()] == ["stopped"])
    world.cli("wait", "156").failed("lost")
    world.cli("terminate", "156", "--yes").ok()
    world.assert_nothing_left()


def test_a_node_lost_in_the_middle_of_a_save_leaves_the_save_before(world, flags):
    def saves(step):
        return f"mkdir -p ck; echo {step} >ck/rank-{RANK}"

    first = f"{saves(1)}; {flags.waits_for('saved')}; {on_node(0, saves(2))}"
    line = f"{first_attempt_waits(flags, first)}; mkdir out; cat ck/* | xargs >out/of-{RANK}"
    world.configure(nodes=2, gpu="none", outputs="out", checkpoints="ck", checkpointMinutes=0.005, **ON["gcp"])
    world.configure(**shared_folder(world))
    world.cli("run", "156", "--detach", "--", line).ok()
    world.until(lambda: [*(world.box.root / "shared results").glob("runs/*/checkpoints/*.json")])
    # Two saves closer together than the nodes' own writes could not be told apart.
    world.a_second_passes()
    flags.set("saved")
    flags.until("up-0")
    world.a_second_passes()
    world.vanish(node(world, 1))
    world.cli("wait", "156").ok()
    assert pulled(world) == {"out/of-0": "1 1\n", "out/of-1": "1 1\n"}
    world.assert_nothing_left()


def test_a_worker_lost_after_it_has_finished_does_not_let_the_run_succeed_without_its_outputs(world, flags):
    up = f"touch {shlex.quote(str(flags.folder))}/up-{RANK}"
    detach(world, flags, f"{WRITE}; {up}; {on_node(0, flags.waits_for('go'))}")
    world.vanish(node(world, 1))
    flags.set("go")
    assert_recovered(world, flags)
    assert manifest(world)["record"]["attempt"] == 2


def test_with_no_results_the_client_carries_every_nodes_checkpoint_and_sends_an_input_once(world, flags):
    (world.project / "data").mkdir()
    (world.project / "data" / "a.txt").write_text("input\n")
    first = f"mkdir -p ck; echo {RANK} >ck/rank-{RANK}"
    line = f"{first_attempt_waits(flags, first)}; mkdir out; cat data/a.txt ck/* | xargs >out/of-{RANK}"
    world.configure(nodes=2, gpu="none", outputs="out", checkpoints="ck", checkpointMinutes=0.005, **ON["gcp"])
    run = world.start("gpuladder", "run", "156", "--input", "data", "--", line)
    world.until(lambda: [*world.box.root.glob("state/.pulumi/gpuladder-runs/runs/*/checkpoints/*.json")])
    world.vanish(node(world, 0))
    assert re.search(r"Starting attempt 2", world.finish(run).ok().text)
    assert pulled(world) == {"out/of-0": "input 0 1\n", "out/of-1": "input 0 1\n"}
    world.assert_nothing_left()


def test_a_checkpoint_that_only_the_head_has_reaches_a_whole_new_group(world, flags):
    line = f"{first_attempt_waits(flags, f'mkdir -p ck; echo {RANK} >ck/rank-{RANK}')}; mkdir out; cat ck/* >out/all"
    detach(world, flags, line, results=None, checkpoints="ck", checkpointMinutes=0.005, replaceMinutes=0)
    world.until(lambda: status(world)["checkpointAt"])
    world.vanish(node(world, 1))
    price = world.outputs()["costPerHour"]
    (first,) = world.cli("cost", "--json").ok().json()["rows"]
    assert first["dollars"] == pytest.approx(first["hours"] * price / 2, rel=0.15)
    world.cli("wait", "156").ok()
    assert pulled(world) == {"out/all": "0\n1\n"}
    (both,) = world.cli("cost", "--json").ok().json()["rows"]
    assert (both["key"], both["dollars"] > first["dollars"]) == ("epm-issue-156", True)
    # The row has both groups. The first one's survivor has billed on until the loss was known.
    second_life = world.calls("instances.delete")[-1]["at"] - world.calls("instances.bulkInsert")[-1]["at"]
    assert both["hours"] * 3600 - 2 * second_life > 20
    world.assert_nothing_left()


def test_the_reaper_ends_every_node_at_the_expiry(world):
    world.up(nodes=2, gpu="none", ttlDays=8 / 86400, **ON["gcp"]).ok()
    world.until(lambda: world.cli("reap").code == 0 and not world.machines())
    world.assert_nothing_left()
