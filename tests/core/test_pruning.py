"""Which runs a prune keeps."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuladder.core.job_keys import Awaited, KeyEntry
from gpuladder.core.pinned_inputs import PinnedInput
from gpuladder.core.pruning import RunFacts, runs_to_keep
from gpuladder.core.run_history import InMake, RunHistory
from gpuladder.core.run_record import AttemptRecord


def run_of(run_id, at, state="succeeded", name="tune", record={}, **fields):  # noqa: B006
    ended = AttemptRecord(run_id, 1, state, **{"saved": True, "started_at": at, "ended_at": at + 1} | record)
    return RunHistory(id=run_id, name=name, created=at, record=ended, default_outputs=True, **fields)


def reading(run_id):
    return PinnedInput("data", f"run://{run_id}", "run", "", 1, 1, revision=run_id)


@pytest.mark.parametrize(
    ("old", "why"),
    [
        (RunFacts(run_of("old", 1)), None),
        (RunFacts(run_of("old", 1, "failed")), None),
        (RunFacts(run_of("old", 1, "lost", record={"saved": False}, closed=True)), None),
        (RunFacts(run_of("old", 1, record={"saved": False, "output_files": 0})), None),
        (RunFacts(run_of("old", 1), is_own=False), "other-owner"),
        (RunFacts(run_of("old", 1, format=1)), "format-1"),
        (RunFacts(run_of("old", 1), is_in_its_store=False), "other-store"),
        (RunFacts(run_of("old", 1, is_recorded_elsewhere=True)), "other-store"),
        *((RunFacts(run_of("old", 1, state)), "not-ended") for state in ("queued", "starting", "running", "lost")),
        (RunFacts(run_of("old", 1, record={"saving": True})), "not-ended"),
        (RunFacts(run_of("old", 1, attempt=2)), "not-ended"),
        (RunFacts(run_of("old", 1, record={"saved": False})), "not-pulled"),
        (RunFacts(run_of("old", 1, record={"ended_at": 50})), "recent"),
        (RunFacts(run_of("old", 1, "failed", name="other")), "latest"),
        (RunFacts(run_of("old", 1), has_its_name=True), "latest"),
        (RunFacts(run_of("old", 1), has_machine=True), "has-machine"),
    ],
)
def test_an_old_run_goes_unless_there_is_a_reason_to_keep_it(old, why):
    assert runs_to_keep({"old": old, "new": RunFacts(run_of("new", 10))}, 50, ()).get("old") == why


def test_failures_do_not_cost_a_name_its_last_success():
    runs = [run_of(f"r{at}", at, state) for at, state in enumerate(["succeeded", "succeeded", "failed", "failed"])]
    assert runs_to_keep({it.id: RunFacts(it) for it in runs}, 50, ()) == {"r1": "latest", "r3": "latest"}


@st.composite
def stores(draw):
    """The facts, and by id the runs that each one needs."""
    facts, needs = {}, {}
    for at in range(draw(st.integers(1, 8))):
        read, continued, awaited = (draw(st.lists(st.sampled_from([*facts, "gone"]), max_size=1)) for _ in range(3))
        queued = Awaited({}, KeyEntry("", 0, "", "", ""), {"job": dict(zip("m", awaited, strict=False))})
        make = InMake(id="m", job="j", earlier_runs=dict.fromkeys(continued, 1), awaited=queued)
        state, name = draw(st.sampled_from(["succeeded", "succeeded", "failed", "queued"])), draw(st.sampled_from("ab"))
        run = run_of(f"r{at}", at, state, name, inputs=tuple(map(reading, read)), make=make)
        facts[run.id], needs[run.id] = RunFacts(run), {*read, *continued, *awaited} - {"gone"}
    return facts, needs, draw(st.integers(0, 12)), draw(st.sets(st.sampled_from(list(facts)), max_size=1))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(stores())
def test_what_is_kept_is_complete_and_has_a_cause_and_a_second_prune_finds_nothing(case):
    facts, needs, before, in_use = case
    kept = runs_to_keep(facts, before, in_use)
    needed = set().union(*(needs[it] for it in kept))
    assert needed | in_use | {key for key, it in facts.items() if not it.run.finished} <= kept.keys()
    assert {key for key, why in kept.items() if why == "needed"} <= needed
    assert runs_to_keep({key: facts[key] for key in kept}, before, in_use) == kept
    assert runs_to_keep(facts, before - 3, in_use).keys() >= kept.keys()
    theirs = {key: replace(it, is_own=False) for key, it in facts.items()}
    assert runs_to_keep(theirs, before, in_use).keys() == facts.keys()
