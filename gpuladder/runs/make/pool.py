"""The machines of a make, what each has been dealt, and what is left of the budget."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gpuladder.core.make_report import BillingMachine
from gpuladder.core.packing import MachineFacts
from gpuladder.local.make_journal import Journal
from gpuladder.runs.make.tasks import LiveJob, Task

_RUNS_KEPT = 20
_KEPT = ("allowance", "is_rented", "stays", "is_usable", "runs", "lost_tasks", "idle_since", "ended_at", "is_gone")


@dataclass(eq=False)
class Machine:
    # The id of the run that it is rented for, or its own if it was lingering.
    key: str
    # None while it is being rented.
    facts: MachineFacts | None = None
    is_rented: bool = True
    # The most that it may cost, where the make has a budget.
    allowance: float | None = None
    # Whether the user wants it after the make, by `linger` or `keep`.
    stays: bool = False
    # While it is being rented: for which kind of job, and since when.
    kind: str = ""
    began: float = 0
    # In the order in which they run, each with its share of the GPUs.
    queue: dict[Task, int] = field(default_factory=dict)
    is_usable: bool = True
    # Whether a thread is handing it a run, taking some back or releasing it.
    is_busy: bool = False
    # The ids of its last runs, and the tasks whose runs it has lost.
    runs: list[str] = field(default_factory=list)
    lost_tasks: list[str] = field(default_factory=list)
    idle_since: float = 0
    # When the make was done with it, and whether its disk has gone too.
    ended_at: float | None = None
    is_gone: bool = False

    @property
    def capacity(self) -> int:
        return max(1, self.facts.gpus) if self.facts else 1

    @property
    def load(self) -> int:
        return sum(self.queue.values())

    def has_tasks_of(self, job: LiveJob) -> bool:
        return any(task.job is job for task in self.queue)

    def with_their_turn(self, more: int = 0) -> list[Task]:
        """The tasks that have GPUs, and so many of those that wait."""
        found, free = list[Task](), self.capacity
        for task, share in self.queue.items():
            if found and (free < share) and (more := more - 1) < 0:
                break
            found.append(task)
            free -= share
        return found

    def note_run(self, run_id: str) -> None:
        self.runs = [*self.runs[-_RUNS_KEPT:], run_id]

    def cost(self, now: float) -> float:
        return self.facts.cost_until(self.ended_at or now) if self.facts and self.is_rented else 0


class Pool:
    def __init__(self, max_cost: float | None, journal: Journal) -> None:
        self._max_cost, self._journal = max_cost, journal
        self.all = {key: _from_the_journal(key, fields) for key, fields in journal.read("machine").items()}

    def __iter__(self) -> Iterator[Machine]:
        """Those that the make is not done with."""
        return iter([machine for machine in self.all.values() if machine.ended_at is None])

    def keep(self, machine: Machine) -> None:
        self.all[machine.key] = machine
        fields = {name: getattr(machine, name) for name in _KEPT} | {"facts": machine.facts and machine.facts.dump()}
        self._journal.add("machine", machine.key, fields)

    def free_dollars(self, now: float) -> float:
        """A machine that may still bill holds its whole allowance."""
        assert self._max_cost is not None
        held = (
            it.cost(now) if it.ended_at is not None and not it.stays else max(it.allowance or 0, it.cost(now))
            for it in self.all.values()
        )
        return self._max_cost - sum(held)

    def cost(self, now: float) -> float:
        return round(sum(machine.cost(now) for machine in self.all.values()), 4)

    def billing(self) -> tuple[BillingMachine, ...]:
        facts = (it.facts for it in self.all.values() if it.facts and it.is_rented and not it.is_gone)
        return tuple(BillingMachine(name=it.name, stack=it.stack, price_per_hour=it.price) for it in facts)


def _from_the_journal(key: str, fields: dict[str, Any]) -> Machine:
    facts = fields["facts"] and MachineFacts.model_validate(fields["facts"])
    return Machine(key, facts, **{name: fields[name] for name in _KEPT})
