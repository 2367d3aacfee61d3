"""A make while it goes on: its jobs, and a task for each of their members."""

from collections import deque
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from gpuladder.core.errors import GpuladderError
from gpuladder.core.job_graph import Member, members_of, run_name
from gpuladder.core.job_keys import Parts
from gpuladder.core.make_report import JobStatus
from gpuladder.core.pinned_inputs import ListedFile
from gpuladder.core.run_record import Manifest
from gpuladder.local.made_folder import Made
from gpuladder.runs.inputs.pinning import PinnedInputs
from gpuladder.runs.make.keys import variable_parts
from gpuladder.runs.make.plan import PlannedJob

_SAMPLES = 101


class LiveJob:
    """A task that is not settled is undecided, ready, watched or on a machine, or a thread is seeing to it."""

    def __init__(self, plan: PlannedJob, needs: "list[LiveJob]", *, is_of_a_file: bool) -> None:
        self.plan, self.name, self.needs = plan, plan.name, needs
        self.tasks = [Task(self, member, is_of_a_file) for member in members_of(plan.each)]
        self.undecided, self.ready, self.watched = deque(self.tasks), deque[Task](), list[Task]()
        self.is_deciding = self.is_cancelled = self.has_failure = False
        self.unsettled, self.on_machines = len(self.tasks), 0
        # What its needs add to its key, once they have succeeded, and their files.
        self.upstream: Parts | None = None
        self.upstream_files = list[ListedFile]()
        self.inputs = PinnedInputs(plan.pins, plan.sources)
        # From its earlier results, and then from the runs of this make.
        self.earlier_seconds, self.measured_seconds = list[float](), list[float]()
        self.boot_seconds: float | None = None
        self.price: float | None = None

    @property
    def has_succeeded(self) -> bool:
        return not (self.unsettled or self.has_failure)

    def learn_from(self, last: Made) -> None:
        self.earlier_seconds += [last.seconds] if last.seconds is not None else []
        self.boot_seconds, self.price = self.boot_seconds or last.boot_seconds, self.price or last.price

    @property
    def expected_seconds(self) -> float | None:
        known = self.measured_seconds or self.earlier_seconds
        return median(known[-_SAMPLES:]) if known else None


@dataclass(eq=False)
class Task:
    job: LiveJob
    member: Member
    is_of_a_file: bool
    row: JobStatus = field(init=False)
    is_settled: bool = False
    error: GpuladderError | None = None
    # Its key, how many entries that had, and the runs that a new one is to go on from.
    key: str = ""
    count: int = 0
    unfinished: dict[str, int] = field(default_factory=dict)
    # The run that this make has under way for it, and the id of that run's machine.
    run_id: str = ""
    machine: str = ""
    # Grows with each run that is started, and so tells a machine's queue.
    order: int = 0
    is_placed: bool = False
    is_followed: bool = False
    # A run of this make's that has succeeded, and somebody else's that it waits for.
    succeeded_as: str = ""
    waits_for: str = ""
    manifest: Manifest | None = None
    # The rungs whose machines its runs have lost, for how long those ran, and what they cost.
    lost_rungs: list[str] = field(default_factory=list)
    seconds_used: float = 0
    cost_before: float = 0
    # Set once it has outstayed its time on a machine with GPUs.
    may_not_borrow: bool = False
    is_borrowing: bool = False
    # Of the machine on which its last run has reached the budget.
    spent_allowance: float = 0
    # What its run's thread has last heard.
    news: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        name, number = self.job.name, self.member.number
        of_its_runs = run_name(name, number) if self.is_of_a_file else f"{name}-{number}"
        self.row = JobStatus(name=f"{name}/{self.member.name}" if number else name, run_name=of_its_runs)

    @property
    def own_parts(self) -> Parts:
        """All but those of its needs."""
        of_the_sweep = {} if self.is_of_a_file else {"its name": self.row.run_name}
        return self.job.plan.parts | variable_parts(self.member.env) | of_the_sweep

    def for_the_journal(self) -> dict[str, Any]:
        kept = {name: value for name in _KEPT if (value := getattr(self, name))}
        return kept | {"row": self.row.model_dump(mode="json", exclude_defaults=True)}

    def take_from_the_journal(self, fields: dict[str, Any]) -> None:
        vars(self).update({name: fields[name] for name in _KEPT if name in fields})
        self.row = JobStatus.model_validate(fields["row"])


_KEPT = (
    *("is_settled", "key", "run_id", "machine", "order", "succeeded_as", "lost_rungs", "seconds_used", "cost_before"),
    *("may_not_borrow", "is_borrowing", "spent_allowance"),
)
