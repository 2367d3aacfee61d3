"""What stands below a table of runs."""

from gpuladder import RunState, RunStatus
from gpuladder.cli import run_views  # noqa: F401 (it registers the views)
from gpuladder.cli.views import as_text
from gpuladder.core.reports import RunStatuses


def member(number, state=RunState.SUCCEEDED, **fields):
    return RunStatus(name=f"epm-lr-{number}", stack=f"lr-{number}", state=state, **fields)


def below(*runs):
    return list(as_text(RunStatuses(runs=runs)))[1:]


def test_a_sweep_says_where_its_results_are_and_names_the_machine_that_bills_and_not_its_runs():
    shared = {"machine": "running", "machine_stack": "train"}
    assert below(*(member(it, pulled_to=f"/code/results/lr-{it}", **shared) for it in (1, 2))) == [
        "The results are in /code/results, in a folder for each run.",
        "The machines of runs that have ended still bill: train. `gpuladder terminate train` ends it.",
    ]


def test_no_advice_ends_a_machine_that_another_member_is_using():
    shared = {"machine": "running", "machine_stack": "train"}
    assert below(member(1, **shared), member(2, RunState.RUNNING, **shared), member(3, machine="gone")) == []
