"""A group is rented whole or not at all, is one machine to the rules, and keeps its survivors for a bounded time."""

from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from gpuladder.core import power
from gpuladder.core.burn import Cap
from gpuladder.core.costs import CostRecord
from gpuladder.core.errors import GpuladderError, MachineError, NoComputeAvailableError, SettingsError
from gpuladder.core.lost_nodes import lost_with_its_head, state_of_group
from gpuladder.core.ownership import delete_on_all_sites, release
from gpuladder.core.reconcile import NextStep, reconcile
from gpuladder.core.records import Claim, Presence
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import AttemptRecord, RunState
from gpuladder.lanes.ladder import check_machine_fits
from gpuladder.local.keys import new_key
from gpuladder.runs.node_parts import node_parts
from tests.support.fake_groups import GroupWorld
from tests.support.fakes import GCP, NOW, OTHER_TOKEN, TOKEN, Killed, order_for, settings_for


def ids(claim):
    return [it.id for it in claim.machine.nodes]


def change(world, member, **fields):
    world.cloud.add(world.cloud.machines[member].model_copy(update=fields))


def test_a_group_is_one_claim_at_the_price_of_all_its_nodes():
    world, single = GroupWorld(), next(it for it in order_for(lanes="gcp").request.rungs if not it.skip)
    claim = world.up()
    assert [(it.name, it.machine.id) for it in claim.nodes] == [
        (f"epm-issue-156-node{n}", f"m{n + 1}") for n in range(3)
    ]
    assert claim.cost_per_hour == pytest.approx(3 * single.price)
    assert claim.price_with_disk == pytest.approx(3 * (single.price + single.disk_price))
    assert claim.nodes[1].price_with_disk == pytest.approx(single.price + single.disk_price)
    assert [it.id for it in world.lane.find(TOKEN)] == [claim.machine.id]
    assert Claim.model_validate(claim.dump()) == claim
    due = CostRecord.due_by(claim, NOW + 5, NOW)
    assert [(it.machine_id, it.due) for it in (due, *due.of_other_nodes)] == [(it, NOW + 5) for it in ids(claim)]


def test_max_price_and_max_cost_hold_for_the_whole_group():
    price = GroupWorld().up().price_with_disk
    with pytest.raises(SettingsError, match="above maxPrice"):
        GroupWorld(maxPrice=price / 2, gpu="L4").up()
    marker = GroupWorld(maxCost=price).up().marker
    assert 3000 < marker.cutoff - marker.claimed <= 3600


def test_a_lane_that_has_no_groups_is_skipped_with_its_reason():
    environ = {"VAST_API_KEY": "key", "GOOGLE_PROJECT": "demo"}
    rungs = order_for(environ, lanes="vast, gcp", nodes=2).request.rungs
    assert [it.skip for it in rungs if it.lane == "vast"] == ["its machines have no private network between them"]


def test_another_count_of_nodes_would_need_a_new_machine():
    with pytest.raises(SettingsError, match="`nodes` was 3 and is now 2"):
        check_machine_fits(GroupWorld().up(), settings_for(nodes=2), NOW)


@pytest.mark.parametrize(
    ("operation", "faults"),
    [
        ("claim", [None, None, "no-capacity"]),
        ("claim", [None, "lost"]),
        ("claim", [None, "lost-late"]),
        ("await_start", [None, "bad-host"]),
    ],
)
def test_part_of_a_group_is_released_before_the_next_is_asked_for(operation, faults):
    world = GroupWorld()
    world.cloud.script[operation] = list(faults)
    claim = world.up()
    assert (world.billing(), "m1" in ids(claim)) == (sorted(ids(claim)), False)


@pytest.mark.parametrize("delays", [(0, 0, 30), (0, 10, 30), (30, 0, 0)], ids=str)
def test_a_destroy_after_an_unanswered_create_waits_for_the_nodes_that_are_listed_late(delays):
    world = GroupWorld()
    members, now = ids(world.up()), world.caller.clock.now()
    world.cloud.listed_at = {it: now + delay for it, delay in zip(members, delays, strict=True)}
    assert delete_on_all_sites(world.order.lease.sites, world.open, TOKEN, world.caller, {GCP: now + 30}) == {}
    assert world.ours() == []


FAULTS = st.sampled_from([None] * 6 + ["no-capacity", "lost", "lost-late", "unread", "kill-before", "kill-after"])


@seed(25)
@settings(max_examples=150, deadline=None, database=None)
@given(
    st.lists(FAULTS, max_size=9), st.sets(st.integers(0, 2), max_size=2), st.lists(FAULTS, max_size=5), st.booleans()
)
def test_whatever_falls_between_two_creates_one_whole_group_bills_and_no_survivor_is_deleted(first, lost, later, ends):
    def up(faults):
        world.cloud.script["claim"] = list(faults)
        for _ in range(len(faults) + 1):
            with suppress(Killed, GpuladderError):
                return world.up()
            world.caller.clock.time += 1
        return world.up()

    world = GroupWorld(replaceMinutes=1)
    claim = up(first)
    assert (world.billing(), claim.machine.is_whole) == (sorted(ids(claim)), True)
    if lost:
        survivors = {it for rank, it in enumerate(ids(claim)) if rank not in lost}
        for rank in lost:
            del world.cloud.machines[ids(claim)[rank]]
        world.lose(claim)
        claim = up(later)
        assert (world.billing(), len(ids(claim))) == (sorted(ids(claim)), 3)
        assert survivors <= world.cloud.machines.keys()
    if ends:
        world.caller.clock.time += 60
        assert delete_on_all_sites(world.order.lease.sites, world.open, TOKEN, world.caller, {}) == {}
        assert world.ours() == []


@pytest.mark.parametrize("rank", [0, 1])
def test_only_the_lost_node_is_replaced_and_it_expires_with_the_others(rank):
    world = GroupWorld()
    old = world.up()
    del world.cloud.machines[ids(old)[rank]]
    world.lose(old)
    new = world.up()
    assert ids(new) == [it if at != rank else "m4" for at, it in enumerate(ids(old))]
    assert world.creates[3:] == [(old.rung.name, old.machine.zone, rank)]
    assert (new.machine.id != old.machine.id, new.marker.expires) == (True, old.marker.expires)
    assert [it.id for it in world.lane.find(TOKEN)] == [new.machine.id]


def test_a_node_that_went_silent_is_stopped_before_it_is_replaced_and_goes_with_the_group():
    world = GroupWorld()
    world.lose(world.up(), "m2")
    new = world.up()
    assert (ids(new), world.billing(), world.cloud.machines["m2"].status) == (
        ["m1", "m4", "m3"],
        ["m1", "m3", "m4"],
        "stopped",
    )
    release(world.lane, new.machine, TOKEN, world.caller)
    assert world.ours() == []


def test_survivors_wait_for_replace_minutes_and_are_then_stopped_for_a_new_group():
    world = GroupWorld(replaceMinutes=2)
    old = world.up()
    del world.cloud.machines["m3"]
    world.lose(old)
    began, world.cloud.script["claim"] = world.caller.clock.now(), ["no-capacity"] * 7
    new = world.up()
    assert 120 <= world.caller.clock.now() - began < 140
    assert (world.billing(), [world.cloud.machines[it].status for it in ("m1", "m2")]) == (
        sorted(ids(new)),
        ["stopped"] * 2,
    )


def test_the_wait_for_a_replacement_counts_against_max_cost():
    price = GroupWorld().up().price_with_disk

    def after_a_loss(refusals):
        world = GroupWorld(maxCost=price, replaceMinutes=600)
        old = world.up()
        del world.cloud.machines["m3"]
        world.lose(old)
        began, world.cloud.script["claim"] = world.caller.clock.now(), ["no-capacity"] * refusals
        new = world.up()
        return old, new, new.marker.claimed - began

    old, replaced, _ = after_a_loss(3)
    assert (ids(replaced)[0], replaced.marker.cutoff) == ("m1", old.marker.cutoff)
    _, anew, waited = after_a_loss(31)
    assert ("m1" in ids(anew), 500 < waited < 620) == (False, True)
    assert anew.marker.cutoff - anew.marker.claimed < 0.91 * 3600


def test_a_replacement_that_does_not_start_is_deleted_alone():
    world = GroupWorld()
    old = world.up()
    del world.cloud.machines["m3"]
    world.lose(old)
    world.cloud.script["await_start"] = ["bad-host"]
    assert (ids(world.up()), sorted(world.cloud.machines)) == (["m1", "m2", "m5"], ["m1", "m2", "m5"])


def test_a_group_that_is_no_runs_is_left_running_where_no_replacement_can_be_had():
    world = GroupWorld(replaceMinutes=1)
    world.up()
    del world.cloud.machines["m2"]
    world.caller.clock.time += 100
    world.cloud.refusal = "no-capacity"
    with pytest.raises(NoComputeAvailableError, match=r"has lost node 1.*untouched and still bill"):
        world.up()
    assert world.billing() == ["m1", "m3"]
    world.cloud.refusal = None
    assert ids(world.up())[::2] == ["m1", "m3"]


@pytest.mark.parametrize(
    ("statuses", "status", "price_of"),
    [
        (("running", "stopped", None), "running", 1),
        ((None, "running", "running"), "failed", 2),
        (("stopped", "running", "stopped"), "failed", 1),
        (("stopped", "stopping", None), "stopping", 2),
        (("stopped", "stopped", "stopped"), "stopped", 3),
    ],
)
def test_a_group_bills_while_any_node_does_and_keeps_its_id(statuses, status, price_of):
    world = GroupWorld()
    claim = world.up()
    for member, now in zip(ids(claim), statuses, strict=True):
        change(world, member, status=now) if now else world.cloud.machines.pop(member)
    live = world.lane.describe(claim.machine)
    assert (live.id, live.status) == (claim.machine.id, status)
    assert live.cost_per_hour == pytest.approx(claim.cost_per_hour / 3 * price_of)


def test_a_member_with_another_token_keeps_the_group_from_being_deleted():
    world = GroupWorld()
    claim = world.up()
    change(world, "m2", marker=claim.marker.model_copy(update={"token": OTHER_TOKEN}))
    with pytest.raises(MachineError, match="does not carry this stack's token"):
        release(world.lane, claim.machine, TOKEN, world.caller)
    assert len(world.cloud.machines) == 3


def test_a_group_resumes_whole_or_not_at_all():
    world, cap = GroupWorld(), Cap(dollars=100, scope="managed")
    power.stop(world.lane, claim := world.up(), world.caller)
    world.cloud.script["resume"] = [None, "no-capacity"]
    with pytest.raises(NoComputeAvailableError):
        power.resume(world.lane, claim, cap, world.caller)
    assert world.billing() == []
    assert power.resume(world.lane, claim, cap, world.caller).is_whole


LIVE = AttemptRecord("r", 1, RunState.RUNNING, accepted_at=NOW, started_at=NOW)
LOST = replace(LIVE, state=RunState.LOST, ended_at=NOW + 1)


@pytest.mark.parametrize(
    ("record", "head", "worker_is_gone", "step", "keeps_the_claim"),
    [
        (LIVE, "running", True, NextStep.WATCH, True),
        (None, "running", True, NextStep.RECOVER, False),
        (LOST, "running", True, NextStep.RECOVER, False),
        (replace(LOST, silent_nodes=[1]), "running", False, NextStep.RECOVER, False),
        (LOST, "running", False, NextStep.RECOVER, True),
        (LIVE, "gone", False, NextStep.RECOVER, False),
        (LIVE, "failed", False, NextStep.RECOVER, False),
        (LOST, "stopped", True, NextStep.RECOVER, False),
        (LIVE, "stopped", True, NextStep.HOLD, True),
        (replace(LOST, state=RunState.SUCCEEDED), "running", True, NextStep.DONE, True),
    ],
)
def test_what_a_run_does_about_its_nodes(record, head, worker_is_gone, step, keeps_the_claim):
    world = GroupWorld()
    claim = world.up()
    if worker_is_gone:
        del world.cloud.machines["m2"]
    run = RunHistory(id="r", created=NOW, recoveries=3, claim=claim, record=record)
    verdict = reconcile(run, state_of_group(run, world.lane.describe(claim.machine), head), NOW + 5)
    assert (verdict.step, verdict.run.claim == claim) == (step, keeps_the_claim)
    assert ("m2" in verdict.run.retired) == bool(record and record.silent_nodes)


def test_a_worker_speaks_for_the_run_only_once_it_has_lost_the_head_in_this_attempt():
    run, word = RunHistory(id="r", created=NOW, record=LIVE), replace(LOST, silent_nodes=[0], saved=True)
    assert lost_with_its_head(run, word) == replace(word, saved=False)
    assert lost_with_its_head(run.replace(attempt=2), word) is None
    assert [lost_with_its_head(run, it) for it in (None, LIVE, LOST, replace(word, saving=True))] == [None] * 4


def test_a_run_has_a_key_of_its_own_which_a_second_start_finds_again():
    claim, (key, public) = GroupWorld().up(), new_key()
    presence = Presence(machine=claim.machine, members=tuple(Presence(machine=it) for it in claim.machine.nodes))
    first, again, other = (node_parts(run, 1, claim, presence, key) for run in ("a", "a", "b"))
    assert [(it.rank, it.ips) for it in first] == [(rank, ["10.0.0.1", "10.0.0.2", "10.0.0.3"]) for rank in range(3)]
    assert len({(it.secret, it.ssh_public_key, it.first_port) for it in (*first, *again)}) == 1
    assert other[0].secret != first[0].secret
    assert len({other[0].ssh_public_key, first[0].ssh_public_key, public}) == 3
