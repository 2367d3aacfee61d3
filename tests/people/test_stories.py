"""Whatever people do, no work is deleted early or past a failing guard, and billing can be ended."""

import tempfile
from pathlib import Path

import pytest

from gpuladder.config.instructions import Instructions
from gpuladder.core.errors import GpuladderError
from gpuladder.lanes.vast.lane import VastLane
from tests.people import simulation
from tests.people.real_world import RealWorld
from tests.people.story import BrokenPromiseError, Step, Story, draw, play

STORIES, BATCH, SAMPLE = 100_000, 5_000, 1_000
REAL_STORIES_A_LANE, REAL_LENGTH = 12, 8
MARKET_STORIES, MARKET_SAMPLE = 10_000, 80


def play_in_memory(seeds, lane=None):
    stories = (draw(seed, lane) for seed in seeds)
    return {seen for story in stories for seen in play(story, simulation.Simulation(story))}


@pytest.fixture
def in_memory(monkeypatch):
    simulation.install(monkeypatch)


@pytest.mark.parametrize(
    "seeds",
    [range(SAMPLE), *(pytest.param(range(n, n + BATCH), marks=pytest.mark.chaos) for n in range(0, STORIES, BATCH))],
    ids=str,
)
def test_every_story_keeps_the_promises(in_memory, seeds):
    deleters = ("terminate", "destroy", "reap", "reap against extend", "the watchdog")
    others = {"told of a shorter life", "told of a dropped guard", "saved an edit"}
    assert play_in_memory(seeds) == {f"deleted by {who}" for who in deleters} | others


@pytest.mark.parametrize("count", [MARKET_SAMPLE, pytest.param(MARKET_STORIES, marks=pytest.mark.chaos)])
@pytest.mark.parametrize(("lane", "only_there"), [("aws", set()), ("vast", {"started unasked"})])
def test_they_hold_where_a_stopped_machine_can_start_unasked(in_memory, lane, only_there, count):
    assert play_in_memory(range(count), lane) >= {"deleted by reap", "saved an edit"} | only_there


def test_reap_cancels_a_start_from_the_console_of_a_bid_that_is_still_outbid(in_memory):
    play_in_memory([9740], "vast")


@pytest.mark.parametrize("lane", ["runpod", "gcp", "slurm"])
def test_the_stories_of_each_lane_have_machines_to_lose(in_memory, lane):
    stories = [draw(seed, lane) for seed in range(50)]
    assert "deleted by terminate" in {seen for story in stories for seen in play(story, simulation.Simulation(story))}


def nothing(*_, **__):
    return None


def refuse(*_):
    raise GpuladderError("only the engine deletes")


def without_held_terms(held_terms, **others):
    return Instructions(**others)


def by_the_local_clock(world, story, begin=simulation.Simulation.__init__):
    begin(world, story)
    world.cloud.now = world.clock.now


EARLY, UNGUARDED = "before its expiry", "past a failing guard"
# What is taken out, by what it is replaced, and the promise that must then break.
MECHANISMS = {
    "the state holds the terms": (
        {"gpuladder.machines.owned_stack.Instructions": without_held_terms},
        f"{EARLY}|{UNGUARDED}",
    ),
    "the gate": ({"gpuladder.core.gate.Gate._guard_failure": nothing}, UNGUARDED),
    "saving a person's work": ({"gpuladder.core.gate.Gate._work_failure": nothing}, "an edit was deleted"),
    "the gate in destroy": ({"gpuladder.core.gate.Gate.check": nothing}, f"an edit was deleted|{UNGUARDED}"),
    "ending without the engine": (
        {"gpuladder.machines.gated_stack.GatedStack.delete_everything": refuse},
        "no one command ends",
    ),
    "true exit codes": ({"gpuladder.machines.reap.combined_error": nothing}, "reap exited 0"),
}
PARTS = {
    "the warnings": ({"providers.deadline.weaker_terms_warnings": lambda *_: []}, f"{EARLY}|{UNGUARDED}"),
    "rearming a stopped machine": ({"providers.deadline._rewrite_startup_script": nothing}, f"{EARLY}|{UNGUARDED}"),
    "the cloud's clock": ({"tests.people.simulation.Simulation.__init__": by_the_local_clock}, EARLY),
    "the check under the lock": ({"providers.deadline.require_unchanged_state": nothing}, EARLY),
    "the history in the lease": (
        {"gpuladder.core.terms.LeaseHistory.after": lambda history, _: history},
        f"{EARLY}|{UNGUARDED}",
    ),
    "guards that are not applied": (
        {"gpuladder.machines.gated_stack.GatedStack.guards_in_settings": lambda _: []},
        UNGUARDED,
    ),
    "telling up from destroy": ({"providers.machine.is_update": nothing}, f"{EARLY}|{UNGUARDED}"),
    "the record of the hand-over": ({"gpuladder.local.journal.FileJournal.hand_over": nothing}, f"{EARLY}|{UNGUARDED}"),
    "looking for duplicates": ({"providers.lease.refuse_duplicates": nothing}, "two machines"),
}


@pytest.mark.parametrize("name", [*MECHANISMS, *(pytest.param(name, marks=pytest.mark.chaos) for name in PARTS)])
def test_a_promise_breaks_without(in_memory, monkeypatch, name):
    patches, fault = (MECHANISMS | PARTS)[name]
    for target, replacement in patches.items():
        monkeypatch.setattr(target, replacement)
    with pytest.raises(BrokenPromiseError, match=fault):
        play_in_memory(range(STORIES))


UNASKED = "has started unasked"
VAST_PARTS = {
    "cancelling a queued start": ("lane.VastLane._cancel_start", nothing, UNASKED),
    "new terms in the label": ("lane.VastLane.rewrite_startup_script", nothing, f"{EARLY}|{UNGUARDED}"),
}


@pytest.mark.chaos
@pytest.mark.parametrize("name", VAST_PARTS)
def test_a_promise_breaks_on_vast_without(in_memory, monkeypatch, name):
    target, replacement, fault = VAST_PARTS[name]
    monkeypatch.setattr(f"gpuladder.lanes.vast.{target}", replacement)
    with pytest.raises(BrokenPromiseError, match=fault):
        play_in_memory(range(MARKET_STORIES), "vast")


def test_an_outbid_instance_that_is_stopped_stays_so_only_because_vast_is_told(in_memory, monkeypatch):
    """Every `stop` tells it, and one that sees the instance still waiting fails. So it takes both faults."""
    steps = [Step("provision"), Step("preempt"), Step("stop"), Step("stock", "returns")]
    story, stop = Story("vast", None, steps, spot=True), VastLane.stop
    play(story, simulation.Simulation(story))
    monkeypatch.setattr(VastLane, "stop", lambda lane, machine: machine.status == "stopped" or stop(lane, machine))
    monkeypatch.setattr("gpuladder.lanes.vast.replies.Instance._waiting", nothing)
    with pytest.raises(BrokenPromiseError, match=UNASKED):
        play(story, simulation.Simulation(story))


def test_an_edit_after_a_start_that_the_label_does_not_show_is_saved_only_because_it_is_doubted(in_memory, monkeypatch):
    steps = [Step("provision"), Step("stop"), Step("console", "restart"), Step("up"), Step("edit")]
    story = Story("vast", None, [*steps, Step("console", "stop"), Step("terminate")])
    assert "saved an edit" in play(story, simulation.Simulation(story))
    monkeypatch.setattr("gpuladder.lanes.vast.label.Label.knows_last_start", True)
    with pytest.raises(BrokenPromiseError, match="an edit was deleted"):
        play(story, simulation.Simulation(story))


@pytest.mark.chaos
@pytest.mark.parametrize("seed", range(REAL_STORIES_A_LANE))
@pytest.mark.parametrize("lane", ["runpod", "gcp", "slurm", "aws", "vast"])
def test_a_story_keeps_them_on_the_real_engine(request, world, lane, seed):
    story = draw(f"{lane} {seed}", lane, REAL_LENGTH)
    # So few stories would seldom get as far as a deletion by themselves.
    story.steps.extend([Step("toggle saved", "first")] * (seed % 2) + [Step("wait", "until expired"), Step("reap")])
    play_on_the_engine(request, world, story)


NO_STOCK, STOCK = Step("stock", "runs out"), Step("stock", "returns")
# Whether the machine is a spot one, the steps after its provision and an edit, and what the story must come across.
PARTICULAR = {
    "a start with no room": (False, [Step("stop"), NO_STOCK, Step("resume"), STOCK], "no room to resume"),
    "a stop after a preemption": (True, [Step("preempt"), Step("stop"), STOCK], "saved an edit"),
    "a preempted machine that comes back": (True, [Step("preempt"), STOCK, Step("resume")], "saved an edit"),
    "an edit after a start from the console": (
        False,
        [Step("stop"), Step("console", "restart"), Step("up"), Step("edit"), Step("console", "stop")],
        "saved an edit",
    ),
}


@pytest.mark.chaos
@pytest.mark.parametrize("name", PARTICULAR)
@pytest.mark.parametrize("lane", ["aws", "vast"])
def test_on_the_real_engine_they_hold_through(request, world, lane, name):
    spot, steps, expected = PARTICULAR[name]
    story = Story(lane, None, [Step("provision", "long"), Step("edit"), *steps, Step("terminate")], spot)
    assert play_on_the_engine(request, world, story) >= {expected, "deleted by terminate"}


def play_on_the_engine(request, world, story):
    slurm = map(request.getfixturevalue, ("cluster", "on_cluster") if story.lane == "slurm" else ())
    with tempfile.TemporaryDirectory() as flags:
        Path(flags).chmod(0o755)
        real = RealWorld(story, world, Path(flags), *slurm)
        try:
            print(sorted(seen := play(story, real)))
            real.end_with_one_command()
        finally:
            print(world.transcript)
        assert real.machines() == {}
    return seen


def test_a_reaper_that_deletes_beside_a_dead_lock_keeps_an_extension_out(in_memory):
    assert "deleted by reap against extend" in play_in_memory([62138])
