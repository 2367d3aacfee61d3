"""A machine that was just created counts against the cap until its cloud lists it, and never twice."""

import pytest

from gpuladder.lanes.unlisted import UnlistedMachines
from tests.support.fakes import NOW, machine

POD = machine(id="pod1")


@pytest.fixture
def pods(own_home):
    UnlistedMachines("one account").add(POD, NOW + 60)
    return UnlistedMachines("one account")


def test_it_counts_for_any_process_but_for_no_other_account(pods):
    assert pods.besides([], NOW) == pods.besides([machine(id="pod2")], NOW + 60) == [POD]
    assert UnlistedMachines("another account").besides([], NOW) == []


@pytest.mark.parametrize(
    "event",
    [lambda pods: pods.besides([POD], NOW), lambda pods: pods.besides([], NOW + 61), lambda pods: pods.forget(POD)],
    ids=["listed", "never listed", "deleted"],
)
def test_it_stops_counting(pods, event):
    assert not event(pods)
    assert pods.besides([], NOW) == []
