"""A make as the user is told of it."""

from typing import Literal

from gpuladder.core.records import Record
from gpuladder.core.run_record import RunState

Action = Literal["run", "reuse", "blocked"]
# A job is `waiting` until it has a run, and `blocked` if it will get none.
JobState = RunState | Literal["waiting", "blocked"]
_OVER = (RunState.SUCCEEDED, RunState.FAILED, RunState.CANCELLED, RunState.TIMED_OUT, RunState.STALLED, "blocked")

# The reason of a job that has never run.
NOT_RUN_YET = "it has not run yet"


class JobStatus(Record):
    # JOB, or JOB/MEMBER.
    name: str
    action: Action = "run"
    # Why it is run, reused or blocked.
    reason: str = ""
    run_id: str | None = None
    state: JobState = "waiting"
    # The name by which `logs`, `pull` and run:// know its latest run.
    run_name: str = ""
    machine: str = ""
    # Known once it is started or priced. Prices and costs are those of all its nodes.
    nodes: int = 1
    started_at: float | None = None
    ended_at: float | None = None
    # An estimate in dollars, of what this make has spent on it.
    cost: float = 0
    # What `make` exits with because of it.
    exit_status: int = 0
    # What is amiss, or else its last line.
    detail: str = ""
    # From a dry run: the first rung that it would try, with its price, and what earlier runs suggest.
    offer: str = ""
    price_per_hour: float | None = None
    estimated_seconds: float | None = None

    @property
    def is_over(self) -> bool:
        return self.state in _OVER or bool(self.exit_status)


class BillingMachine(Record):
    name: str
    stack: str
    price_per_hour: float


class MakeReport(Record):
    id: str = ""
    jobs: tuple[JobStatus, ...]
    # In dollars, the most that it can cost. None where nothing bounds that, or a price is unknown.
    max_cost: float | None = None
    # From a dry run, where every job that would run has run before.
    estimated_cost: float | None = None
    # An estimate of what its own machines have cost so far, boots included.
    cost: float = 0
    is_dry_run: bool = False
    # False while anything goes on, or is yet to start.
    is_over: bool = True
    # The folder that has each job's outputs.
    results: str = ""
    # Those of its machines that still bill.
    machines: tuple[BillingMachine, ...] = ()
    # From a dry run: by job, the jobs that it needs. Each comes after those.
    needs: dict[str, tuple[str, ...]] = {}

    @property
    def exit_status(self) -> int:
        """That of the first job which has not succeeded, and was not merely blocked by another."""
        statuses = (job.exit_status for job in sorted(self.jobs, key=lambda job: job.action == "blocked"))
        return next(filter(None, statuses), 0)
