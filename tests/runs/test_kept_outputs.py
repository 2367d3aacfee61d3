"""`pull` for outputs that the gate has fetched on another computer."""

import pytest

from gpuladder.core.names import parse_stack
from gpuladder.core.run_record import EndReason
from gpuladder.runs.kept_outputs import pull_wherever_kept
from gpuladder.runs.saving import save_results
from tests.people import run_simulation
from tests.people.run_story import RunStory
from tests.people.story import Step


@pytest.mark.parametrize("typed", ["out", "./out", "out/"])
def test_a_path_may_be_typed_as_for_any_other_pull(monkeypatch, tmp_path, typed):
    monkeypatch.chdir(tmp_path)
    run_simulation.install(monkeypatch)
    kept = []
    monkeypatch.setattr(run_simulation.WorkStore, "write", lambda _, outputs: kept.append(outputs))
    monkeypatch.setattr(run_simulation.WorkStore, "latest_outputs", lambda _: kept[-1])
    world = run_simulation.RunSimulation(RunStory("runpod", None, [], shares_a_folder=False), tmp_path)
    for step in (Step("run", "with no store"), Step("the command ends", 0)):
        assert world.do(step).ok
    context = world._context()
    save_results(context, context.backend.plain_state(world.name), EndReason.CANCEL, fetch=True)
    assert world.do(Step("terminate", "--skip-guard")).ok
    world.do(Step("use the other clone"))

    pulled = pull_wherever_kept(world._context(), parse_stack(world.name), [typed], tmp_path / "here")
    assert (pulled.folder / "out").read_bytes() == world.executions[0].output
