"""While a machine that a run has lost is stopped with its disk, nobody is told that nothing bills."""

from types import SimpleNamespace

import pytest

from gpuladder.core.errors import BootstrapError, GuardError, NoComputeAvailableError
from gpuladder.core.gate import Outcome
from gpuladder.core.run_record import EndReason
from gpuladder.runs import handing_over
from tests.people import run_simulation
from tests.people.run_story import RunStory
from tests.people.story import GUARDS, Step


@pytest.fixture
def after_a_loss(monkeypatch, tmp_path):
    """A run on Vast.ai has lost its machine in the given way, and no other is to be had."""
    monkeypatch.chdir(tmp_path)
    run_simulation.install(monkeypatch)

    def lose(how, guard=None):
        world = run_simulation.RunSimulation(RunStory("vast", guard, [], shares_a_folder=True, spot=True), tmp_path)
        for step in (Step("run", "with a store"), Step("console", how), Step("stock", "runs out")):
            assert world.do(step).ok
        return world

    return lose


@pytest.mark.parametrize("command", [Step("wait for it", 0), Step("reap")], ids=["wait", "reap"])
def test_a_recovery_that_finds_no_machine_says_that_the_outbid_one_still_bills(after_a_loss, command):
    world = after_a_loss("preempt")
    said = world.do(command)
    (outbid,) = world.machines()
    told = said.text + said.error
    assert "No rung could supply a machine" in told
    assert "Nothing is billing" not in told
    assert all(words in told for words in (f"({outbid})", "its disk is kept", "`gpuladder terminate 156`"))

    assert world.do(Step("terminate")).ok
    assert not world.machines()


def test_the_error_keeps_its_kind_and_tells_a_program_what_bills(after_a_loss):
    world = after_a_loss("preempt")
    world.do(Step("wait for it", 0))
    assert isinstance(world.error, NoComputeAvailableError)
    assert (world.error.machine, world.error.still_bills) == ("epm-issue-156", True)


def test_a_new_run_that_finds_no_machine_tells_of_the_disk_that_the_last_has_left(after_a_loss):
    world = after_a_loss("preempt")
    world.do(Step("wait for it", 0))
    assert world.do(Step("cancel")).ok
    said = world.do(Step("run", "with a store"))
    assert "Nothing is billing" not in said.error
    assert "its disk is kept" in said.error


def test_a_last_attempt_that_cannot_start_tells_of_the_disk_that_the_guard_keeps(after_a_loss, monkeypatch):
    def refuse(*_):
        raise BootstrapError("The step setup failed.")

    world = after_a_loss("preempt", guard=GUARDS[0])
    world.do(Step("wait for it", 0))
    world.do(Step("stock", "returns"))
    monkeypatch.setattr(run_simulation, "start_of", refuse)
    said = world.do(Step("wait for it", 0))
    assert len(world.machines()) == 1
    assert "nothing bills" not in said.error
    assert "has been deleted" in said.error
    assert "its disk is kept and still bills" in said.error


def test_no_machine_is_named_where_the_lost_one_was_deleted(after_a_loss):
    world = after_a_loss("delete")
    assert "earlier machine" not in world.do(Step("wait for it", 0)).error
    assert isinstance(world.error, NoComputeAvailableError)
    assert world.do(Step("cancel")).ok
    assert world.status.machine == "none"


def test_a_run_that_has_ended_between_two_machines_shows_the_disk_until_that_is_deleted(after_a_loss):
    world = after_a_loss("preempt")
    world.do(Step("wait for it", 0))
    for command in ("cancel", "status"):
        assert world.do(Step(command)).ok
        assert (world.status.state, world.status.machine) == ("cancelled", "stopped")
        assert "`gpuladder terminate 156`" in world.status.detail

    assert world.do(Step("terminate")).ok
    assert world.do(Step("status")).ok
    assert (world.status.machine, world.status.detail) == ("none", "")


def test_a_machine_that_its_guard_keeps_after_a_failed_start_is_not_said_to_be_released(monkeypatch):
    guarded = Outcome("guarded", "The guard has failed.", GuardError("The guard has failed."))
    monkeypatch.setattr(handing_over, "record_end_and_release", lambda *_: guarded)
    observed = SimpleNamespace(run=SimpleNamespace(stack="issue-156", attempt=1, current=None))
    opened = SimpleNamespace(
        observe=lambda: observed,
        machine_name="epm-issue-156",
        machine_stays=False,
        files_here=SimpleNamespace(read_log=lambda *_: []),
    )
    error = handing_over.why_it_has_not_started(opened, "an input is missing", EndReason.INPUT_FAILED)
    assert error.still_bills
    assert "It is released" not in str(error)
