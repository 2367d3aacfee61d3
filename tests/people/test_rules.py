"""Variations of rules, each as one story in memory. tests/end_to_end has a case of each rule on the real engine."""

import pytest

from gpuladder.core.errors import CredentialsError, GpuladderError
from gpuladder.machines.lifecycle import bootstrap
from gpuladder.machines.reap import reap
from gpuladder.runs.context import new_context
from tests.people import simulation
from tests.people.story import RESOURCES, Step, Story
from tests.support.fakes import DAY


class Person:
    """Types the steps of story.py, on a stack whose committed settings have a life of one day and no guard."""

    def __init__(self, lane):
        self.world = simulation.Simulation(Story(lane, None, []))

    def does(self, kind, given=None):
        said = self.world.do(Step(kind, given))
        assert said.ok, kind
        return said.text

    def up(self, *replaced):
        """Raises what `pulumi up` would print."""
        simulation.PulumiRunner(self.world).up(simulation.NO_INSTRUCTIONS, replaced)

    def terms(self):
        state = self.world.engine.state.parsed(True)
        return state.expires, state.guard


@pytest.fixture(params=["gcp", "runpod"])
def ada(request, monkeypatch):
    simulation.install(monkeypatch)
    return Person(request.param)


@pytest.fixture
def extended_expiry(ada):
    """Her machine has been extended and given a guard, and then her settings file was reverted."""
    ada.does("provision")
    ada.does("set guard", "first")
    ada.does("extend")
    ada.does("revert settings")
    return ada.terms()[0]


@pytest.mark.parametrize(("commands", "days"), [(["stop"], 0), (["stop", "resume"], 0), (["extend"], 2)], ids=str)
def test_a_stale_file_weakens_no_terms_and_draws_no_warning_in(ada, extended_expiry, commands, days):
    for command in commands:
        ada.does("revert settings")
        said = ada.does(command)
        assert ("shortens" in said, "drops" in said) == (False, False)
    assert ada.terms() == (extended_expiry + days * DAY, "first")
    assert [it.status for it in ada.world.machines().values()] == ["stopped" if commands == ["stop"] else "running"]


def test_a_stale_file_weakens_no_terms_and_draws_no_warning_when_the_bootstrap_is_run_again(ada, extended_expiry):
    ada.world.lines.clear()
    bootstrap(new_context(simulation.Project(ada.world), simulation.CALLER), simulation.NAME)
    assert [line for line in ada.world.lines if "warning" in line] == []
    assert ada.terms() == (extended_expiry, "first")


@pytest.mark.parametrize("command", ["provision", "up"])
def test_weaker_terms_are_taken_from_a_stale_file_with_one_warning_by(ada, extended_expiry, command):
    said = ada.does(command)
    assert ("shortens the life of epm-issue-156" in said, "drops the guard of epm-issue-156" in said) == (True, True)
    assert ada.terms() == (extended_expiry - 2 * DAY, "")
    again = ada.does(command)
    assert ("shortens" in again, "drops" in again) == (False, False)


@pytest.mark.parametrize("resource", RESOURCES)
def test_up_keeps_the_one_machine_when_it_replaces(ada, resource):
    ada.does("provision")
    if resource == "Lease":
        with pytest.raises(GpuladderError, match="already has epm-issue-156"):
            ada.up(resource)
    else:
        ada.up(resource)
    ada.up()
    assert list(ada.world.machines()) == ["m1"]


@pytest.mark.parametrize("where", ["here", "another computer"])
@pytest.mark.parametrize("trouble", ["no longer fits", "has failed"])
def test_a_machine_whose_placement_was_removed_is_kept_though_it(ada, trouble, where):
    ada.does("provision")
    ada.does("remove from state", "Placement")
    if where == "another computer":
        ada.does("use the other clone")
    if trouble == "has failed":
        ada.world.cloud.set_status("m1", "failed")
    else:
        ada.does("set gpus", 2)
    with pytest.raises(GpuladderError, match="still bills" if trouble == "has failed" else "It may hold work"):
        ada.up()
    assert list(ada.world.machines()) == ["m1"]


def test_reap_fails_when_the_cloud_refuses_to_delete_a_machine_whose_life_was_shortened(ada, monkeypatch):
    def refuse(_):
        raise CredentialsError("The key may not delete.")

    ada.does("provision", "long")
    ada.does("provision", "short")
    ada.does("wait", "until expired")
    monkeypatch.setattr(ada.world.cloud, "delete", refuse)
    with pytest.raises(CredentialsError, match="issue-156 could not be reaped") as failure:
        reap(new_context(simulation.Project(ada.world), simulation.CALLER), False, 1)
    assert [row.action for row in failure.value.result.stacks] == ["failed"]
