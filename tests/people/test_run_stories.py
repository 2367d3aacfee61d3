"""Whatever people do to a run: no false success, no only copy deleted, no second start, and no billing without end."""

import os
from pathlib import Path

import pytest

from gpuladder.core.errors import CouldNotAskError, OutcomeUnknownError
from tests.people import run_cloud, run_simulation
from tests.people.run_story import RunStory, RunWitness, draw
from tests.people.story import BrokenPromiseError, Step, play
from tests.support.scratch import scratch_folder

STORIES, BATCH, SAMPLE = 20_000, 2_000, 300


def play_in_memory(stories):
    seen = set()
    for story in stories:
        with scratch_folder() as folder:
            os.chdir(folder)
            seen |= play(story, run_simulation.RunSimulation(story, Path(folder)), RunWitness)
    return seen


@pytest.fixture(autouse=True)
def _in_memory(monkeypatch, tmp_path):
    # Each story then has a folder of its own, which the gate pulls to.
    monkeypatch.chdir(tmp_path)
    run_simulation.install(monkeypatch)


@pytest.mark.parametrize(
    "seeds",
    [range(SAMPLE), *(pytest.param(range(n, n + BATCH), marks=pytest.mark.chaos) for n in range(0, STORIES, BATCH))],
    ids=str,
)
def test_every_story_keeps_the_promises(seeds):
    recovered = {f"recovered by {who}" for who in ("up", "wait for it", "reap", "reap against wait")}
    released = {f"released by {who}" for who in ("the command ends", "wait for it", "pull", "reap", "terminate")}
    assert play_in_memory(map(draw, seeds)) >= recovered | released | {"taken from the queue", "a machine used again"}


@pytest.mark.parametrize(
    "count", [pytest.param(30, marks=pytest.mark.slow), pytest.param(1_000, marks=pytest.mark.chaos)]
)
@pytest.mark.parametrize("lane", ["aws", "vast"])
def test_they_hold_where_a_preempted_machine_comes_back(lane, count):
    seen = play_in_memory(draw(seed, lane) for seed in range(count))
    assert {what.split()[0] for what in seen} >= {"recovered", "released"}


def test_a_queued_run_on_an_outbid_machine_is_recovered_after_another_runs_pull():
    play_in_memory([draw(541, "vast")])


@pytest.mark.parametrize("words_arrive", [False, True])
def test_a_bid_that_has_stopped_itself_with_its_results_is_not_run_again_once_its_gpus_are_taken(words_arrive):
    steps = [Step("run", "with no store"), Step("the command ends", 0), Step("wait", "out the grace")]
    steps += [Step("stock", "runs out"), Step("wait for it", 0), Step("stock", "returns"), Step("wait for it", 0)]
    story = RunStory("vast", None, steps, shares_a_folder=True, spot=True, words_arrive=words_arrive)
    assert play_in_memory([story]) == {"released by wait for it"}


def nothing(*_, **__):
    return None


MECHANISMS = {
    "saving before the gate": ("gpuladder.machines.gated_stack.GatedStack.save_results", "only copy"),
    "reading the manifest first": ("gpuladder.store.layout.latest_record", "started again"),
    "fetching the files": ("gpuladder.runs.pulling.from_store", "not pulled"),
}


@pytest.mark.parametrize("name", MECHANISMS)
def test_a_promise_breaks_without(monkeypatch, name):
    target, fault = MECHANISMS[name]
    monkeypatch.setattr(target, nothing)
    with pytest.raises(BrokenPromiseError, match=fault):
        play_in_memory(map(draw, range(STORIES)))


@pytest.mark.parametrize("lane", ["runpod", "gcp"])
@pytest.mark.parametrize("how", ["with --linger", "with --linger and no store"])
def test_a_queued_run_whose_machine_goes_is_lost_only_if_it_was_not_noted_as_a_guest(monkeypatch, lane, how):
    steps = [Step("run", how), Step("use another name", "b"), Step("run", how), Step("console", "delete")]
    story = RunStory(lane, None, [*steps, Step("follow every run")], shares_a_folder=True)
    play_in_memory([story])
    monkeypatch.setattr("gpuladder.store.runs.RunStore.note_guest", nothing)
    with pytest.raises(BrokenPromiseError, match="a run was lost"):
        play_in_memory([story])


@pytest.mark.parametrize("how", ["with a store", "with --linger"])
def test_terminate_saves_an_attempt_that_another_computer_has_started_after_a_preemption(how):
    elsewhere = [Step("use the other clone"), Step("reap"), Step("use the other clone")]
    steps = [Step("run", how), Step("console", "preempt"), Step("status"), *elsewhere, Step("terminate")]
    assert play_in_memory([RunStory("gcp", None, steps, shares_a_folder=False)]) >= {
        "recovered by reap",
        "released by terminate",
    }


@pytest.mark.parametrize("how", ["with no store", "with --linger and no store"])
@pytest.mark.parametrize("meanwhile", [[], [Step("wait", "out the grace")] * 2], ids=["running", "stopped"])
def test_a_run_with_no_store_that_another_computer_has_pulled_is_not_started_again(monkeypatch, how, meanwhile):
    elsewhere = [Step("use the other clone"), Step("pull"), Step("use the other clone")]
    steps = [Step("run", how), Step("the command ends", 0), *meanwhile, *elsewhere, Step("console", "delete")]
    story = RunStory("runpod", None, [*steps, Step("follow every run")], shares_a_folder=False)
    play_in_memory([story])
    monkeypatch.setattr("gpuladder.runs.releasing._note_the_end_in_the_state", nothing)
    with pytest.raises(BrokenPromiseError, match="started again"):
        play_in_memory([story])


@pytest.mark.parametrize("failure", [OutcomeUnknownError, CouldNotAskError])
def test_status_tells_the_end_of_a_run_whose_machine_ends_itself_while_it_is_asked(monkeypatch, tmp_path, failure):
    world = run_simulation.RunSimulation(RunStory("runpod", None, [], shares_a_folder=True), tmp_path)
    world.do(Step("run", "with a store"))

    def cut_short(_):
        world.cloud.end_command("m1", 0)
        world.cloud.run_watchdogs(world.saved)
        raise failure("the agent gave no whole answer")

    monkeypatch.setattr(run_cloud.RemoteRun, "status", cut_short)
    assert world.do(Step("status")).ok
    assert (world.status.state, world.status.machine) == ("succeeded", "gone")


RARE = {
    "a run for a kept machine that has expired is refused": 11926,
    "the end of a run that is pulled while its store is down reaches the state": 13058,
    "also where the machine lingers": 12229,
    "and where the run has no store": 12033,
    "a machine's old word does not reopen a run that has been closed": 16201,
    "our own stop after a pull does not pass for the user's": 17109,
    "a run that was handed back stands in the way of a new one of its name": 17233,
}


@pytest.mark.parametrize("promise", RARE)
def test_a_rare_story(promise):
    """The witness raises where a promise breaks."""
    play_in_memory([draw(RARE[promise])])
