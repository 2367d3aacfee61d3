"""What the walk adopts, what it clears away, and what it tells the journal and the user."""

from dataclasses import replace

import pytest

from gpuladder.core.errors import (
    AbandonedError,
    CouldNotAskError,
    NoComputeAvailableError,
    SettingsError,
    TryElsewhereError,
)
from gpuladder.core.records import Marker
from gpuladder.core.still_billing import what_bills_after_a_failure
from tests.core.test_walk import outcomes, world_with
from tests.support.fakes import GCP, NOW, RUNPOD, TOKEN, MemoryJournal, machine

FIRST, LAST = "flexstart_a100_80", "ondemand_a100_80"


def ours(name, rung=FIRST, **fields):
    marker = Marker(token=TOKEN, stack="issue-156", rung=rung, claimed=NOW - 60)
    return machine(id=name, **{"gpu_type": "A100", "gpu_count": 1, "marker": marker} | fields)


def before(lane, operation, action):
    """Runs `action` with the arguments of each call of the operation, ahead of it."""
    call = getattr(lane, operation)
    setattr(lane, operation, lambda *arguments: (action(*arguments), call(*arguments))[1])


def raising(error):
    def action(*_):
        raise error

    return action


def ids(world):
    return [held.id for held in world.ours()]


def test_a_machine_from_a_lost_create_that_turns_up_late_is_deleted_beside_the_claimed_one():
    world = world_with()
    lane = world.lanes[GCP]
    lane.script["claim"] = ["unread"]
    before(lane, "await_start", lambda *_: lane.add(ours("late")))
    assert [world.up().machine.id] == ids(world) == ["m2"]
    assert "deleting the leftover epm-issue-156 (late)" in world.caller.lines


def test_a_walk_that_gives_up_deletes_what_its_bad_hosts_left():
    world = world_with()
    lane = world.lanes[GCP]
    lane.script["await_start"] = ["bad-host"] * 2
    before(lane, "delete", lambda held: held.id == "m2" and lane.add(ours("back")))
    with pytest.raises(NoComputeAvailableError, match="Nothing is billing"):
        world.up()
    assert (ids(world), world.journal.unconfirmed_creates()) == ([], {GCP: 0})


def test_a_walk_that_gives_up_beside_a_runs_preempted_machine_does_not_say_that_nothing_bills():
    world = world_with("no-capacity", "no-capacity")
    world.lanes[GCP].add(ours("preempted", status="stopped"))
    world.order = replace(world.order, request=world.order.request.model_copy(update={"retired": ("preempted",)}))
    with pytest.raises(NoComputeAvailableError, match="may still bill for its disk") as raised:
        world.up()
    assert ("Nothing is billing" in str(raised.value), ids(world)) == (False, ["preempted"])


def test_a_second_machine_that_may_hold_work_is_kept_with_a_warning():
    world = world_with()
    world.journal = MemoryJournal({GCP: 0})
    for name in ("a", "b"):
        world.lanes[GCP].add(ours(name))
    assert (world.up().machine.id, ids(world)) == ("a", ["a", "b"])
    assert world.caller.lines[-1].startswith("warning: epm-issue-156 (b) is this stack's too, and bills")


@pytest.mark.parametrize("other", [{"gpu_type": "H100"}, {"gpu_count": 2}, {"rung": "spot_a100_80"}], ids=str)
def test_an_unused_machine_that_the_settings_do_not_ask_for_is_deleted_before_another_is_rented(other):
    world = world_with()
    world.lanes[GCP].add(ours("old", **other))
    assert (world.up().machine.id, world.reckless) == ("m1", [])
    assert "an earlier run asked for it with other settings" in world.caller.lines[0]


def test_an_unused_machine_on_a_rung_that_is_now_skipped_is_not_adopted():
    world = world_with()
    request = world.order.request
    rungs = tuple(rung.model_copy(update={"skip": "no"}) if rung.name == FIRST else rung for rung in request.rungs)
    world.order = replace(world.order, request=request.model_copy(update={"rungs": rungs}))
    world.lanes[GCP].add(ours("old"))
    assert (world.up().rung.name, ids(world)) == (LAST, ["m1"])


@pytest.mark.parametrize(
    ("marked", "name", "priced_as"), [(LAST,) * 3, ("retired", "retired", FIRST), ("", FIRST, FIRST)]
)
def test_a_machine_that_may_hold_work_keeps_the_name_of_the_rung_that_it_was_rented_on(marked, name, priced_as):
    world = world_with()
    world.journal = MemoryJournal({GCP: 0})
    world.lanes[GCP].add(ours("old", marked))
    options = next(rung.options for rung in world.order.request.rungs if rung.name == priced_as)
    rung = world.up().rung
    assert (rung.name, rung.options, world.creates) == (name, options, [])


def test_an_unused_machine_that_never_starts_counts_as_a_bad_host():
    world = world_with()
    world.lanes[GCP].add(ours("old"))
    world.lanes[GCP].script["await_start"] = ["bad-host"]
    assert outcomes(world.up()) == ["bad-host", "claimed"]


@pytest.mark.parametrize("unconfirmed", [False, True])
def test_a_site_that_the_settings_have_dropped_is_asked_only_about_an_unconfirmed_create(unconfirmed):
    world, asked = world_with(), []
    world.order = replace(world.order, request=world_with(lanes="gcp").order.request)
    world.journal = MemoryJournal({RUNPOD: 0} if unconfirmed else {})
    world.spoil = lambda site, _: asked.append(site)
    world.up()
    assert (RUNPOD in asked, world.journal.unconfirmed_creates()) == (unconfirmed, {GCP: 0})


def test_the_journal_counts_from_the_end_of_a_create_that_went_unanswered():
    world = world_with()
    lane = world.lanes[GCP]
    lane.script, lane.create_seconds = {"claim": ["lost"], "find": [None, "error"]}, 45
    with pytest.raises(CouldNotAskError):
        world.up()
    assert world.journal.unconfirmed_creates() == {GCP: NOW + 45}


@pytest.mark.parametrize(("first", "left", "finds"), [(None, {RUNPOD: 0}, 1), ("unread", {GCP: 0, RUNPOD: 0}, None)])
def test_a_refusal_clears_a_site_from_the_journal_unless_a_create_there_went_unanswered(first, left, finds):
    world, listings = world_with(gcp="no-capacity"), []
    world.lanes[GCP].script["claim"] = [first]
    before(world.lanes[GCP], "find", listings.append)
    world.up()
    assert world.journal.unconfirmed_creates() == left
    assert finds in (None, len(listings))


def test_a_create_that_is_abandoned_stays_unconfirmed_and_is_not_sent_again():
    world = world_with()
    before(world.lanes[GCP], "claim", raising(AbandonedError("gone")))
    with pytest.raises(AbandonedError):
        world.up()
    assert world.journal.unconfirmed_creates() == {GCP: NOW}


def test_a_site_that_goes_down_in_a_create_is_ruled_out_and_the_next_is_tried():
    world = world_with()
    world.lanes[GCP].script["claim"] = ["error"]
    attempts = {attempt.rung: attempt for attempt in world.up().selection.attempts}
    assert (attempts[FIRST].outcome, attempts["runpod"].outcome) == ("down", "claimed")
    assert (attempts[LAST].outcome, attempts[LAST].detail) == ("skipped", f"down: {GCP} did not answer")
    assert attempts["slurm"].detail.startswith("not set up")


def test_a_refusal_rules_out_only_what_it_names():
    world = world_with()
    refusal = TryElsewhereError("quota", "none", rules_out=lambda rung, _: rung.name == FIRST)
    before(world.lanes[GCP], "claim", lambda rung, *_: rung.name == FIRST and raising(refusal)())
    assert outcomes(world.up()) == ["quota", "claimed"]
    assert world.creates == [(LAST, "us-central1-a")]


def test_settings_that_leave_no_rung_are_refused_and_not_waited_on():
    world = world_with(gpuType="A100-40", gpuCount=3, waitMinutes=45)
    with pytest.raises(SettingsError, match="no rung to try"):
        world.up()
    assert world.caller.clock.now() == NOW


def test_each_attempt_and_each_wait_is_reported_as_it_happens():
    world = world_with(lanes="runpod", waitMinutes=5)
    world.lanes[RUNPOD].script["claim"], world.lanes[RUNPOD].create_seconds = ["no-capacity"], 4
    assert [attempt.seconds for attempt in world.up().selection.attempts] == [4, 4]
    said = "\n".join(world.caller.lines)
    order = [said.index(words) for words in ("no-capacity", "next pass in", "Created epm-issue-156 (m2).", "claimed")]
    assert order == sorted(order)


def test_a_failure_that_names_a_machine_which_bills_is_not_followed_by_nothing_is_billing():
    assert what_bills_after_a_failure((), SettingsError("a duplicate", still_bills=True)) == "Nothing new was rented."
    assert what_bills_after_a_failure((), SettingsError("no such image")) == "Nothing is billing."
    assert "may still bill for its disk" in what_bills_after_a_failure(("lost",), SettingsError("no such image"))
