"""The settings with which a run's next machine is rented."""

import pytest

from gpuladder.core.job import Job
from gpuladder.core.run_history import LostMachine, RunHistory
from gpuladder.runs.later_attempts import for_a_later_attempt
from tests.support.fakes import NOW, settings_for


@pytest.mark.parametrize(("spent", "left"), [([], 10), ([3], 7), ([3, 4.5], 2.5), ([12], 0)])
def test_its_budget_is_what_the_lost_machines_have_left(spent, left):
    lost = [LostMachine(machine_id="m", rung="runpod", died_at_boot=False, dollars=it) for it in spent]
    run = RunHistory(id="r1", key="k", created=NOW, recoveries=3, lost=lost, job=Job(name="a", run="true", max_cost=10))
    assert 0 < for_a_later_attempt(run, settings_for(), keeps_expiry=True).max_cost == pytest.approx(left, abs=1e-6)
