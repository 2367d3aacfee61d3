"""Past runs as the user is told of them, and how they are chosen and ordered."""

import math
import operator
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic import Field

from gpuladder.core.curves import Curves
from gpuladder.core.errors import SettingsError
from gpuladder.core.pinned_inputs import PinnedInput
from gpuladder.core.records import Attempt, Record
from gpuladder.core.run_record import Environment, RunState
from gpuladder.core.validation import nearest

Value = str | float | datetime | None
_CONDITION = re.compile(r"(?s)(.+?)(<=|>=|!=|<|>|==?)(.*)")
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    **{"<=": operator.le, ">=": operator.ge, "!=": operator.ne},
    **{"<": operator.lt, ">": operator.gt, "=": operator.eq},
}


class PastRun(Record):
    run_id: str
    name: str
    owner: str
    state: RunState
    # All its variables but the secrets.
    env: dict[str, str]
    # Each one's last value, which is None for NaN and the infinities.
    metrics: dict[str, float | None]
    gpu_type: str
    gpu_count: int
    # With several, the GPUs are those of each and the cost is that of all. `failed_node` failed or was lost first.
    nodes: int = 1
    interconnect: str = ""
    failed_node: int | None = None
    # An estimate in dollars.
    cost: float
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None

    @property
    def seconds(self) -> float | None:
        """From the command's start to its end."""
        return (self.ended_at - self.started_at).total_seconds() if self.ended_at and self.started_at else None

    def row(self) -> dict[str, Value]:
        """Flat. A variable or a metric whose name is taken has `env.` or `metrics.` before it."""
        row: dict[str, Value] = {"runId": self.run_id, "name": self.name, "owner": self.owner, "state": str(self.state)}
        row |= {"gpuType": self.gpu_type, "gpuCount": self.gpu_count, "cost": self.cost, "seconds": self.seconds}
        row |= {"startedAt": self.started_at, "endedAt": self.ended_at}
        row |= {"nodes": self.nodes} if self.nodes > 1 else {}
        row |= {f"env.{name}" if name in row else name: value for name, value in self.env.items()}
        return row | {f"metrics.{name}" if name in row else name: value for name, value in self.metrics.items()}


class History(Record):
    runs: tuple[PastRun, ...]
    # As typed: the columns that the runs were sorted or chosen by, which a table must not leave out.
    asked_for: tuple[str, ...] = Field((), exclude=True, repr=False)

    def rows(self) -> list[dict[str, Value]]:
        """As `pandas.DataFrame` takes them."""
        return [run.row() for run in self.runs]

    def differing_variables(self) -> list[str]:
        names = dict.fromkeys(name for run in self.runs for name in run.env)
        return [name for name in names if len({run.env.get(name) for run in self.runs}) > 1]


class Phase(Record):
    name: str
    seconds: float | None
    cost: float


class RunDetails(PastRun):
    command: str
    cluster: str = ""
    commit: str
    branch: str
    # git's tree, where the commit had edits.
    tree: str
    image: str
    secrets: tuple[str, ...]
    inputs: tuple[PinnedInput, ...]
    environment: Environment | None
    # The rung, and how many attempts it has had.
    machine: str
    attempts: int
    # What came of each rung and zone on the way to its last machine.
    tried: tuple[Attempt, ...] = ()
    exit_code: int | None
    phases: tuple[Phase, ...]
    # By step, and by the seconds since its start.
    curves: Curves
    machine_curves: Curves
    # By path, why a file of metrics could not be read.
    unread: dict[str, str]


def chosen(
    runs: Sequence[PastRun], where: Sequence[str], sort: str | None, labels: tuple[str, str] = ("--where", "--sort")
) -> list[PastRun]:
    """Newest first, or by `sort`, before which a minus puts the highest first. Runs that lack it come last.

    `labels` are what an error calls `where` and `sort`."""
    where_label, sort_label = labels
    newest_first = sorted(runs, key=lambda it: it.created_at)[::-1]
    rows = [(run, run.row() if where or sort else {}) for run in newest_first]
    for _, row in rows:
        row.setdefault("nodes", 1)
    known = {name for _, row in rows for name in row}
    for condition in where:
        if not (found := _CONDITION.fullmatch(condition)):
            raise SettingsError(f"{where_label} is {condition[:80]!r}. Write it as LR=0.1, 'loss<0.5' or state=failed.")
        name, test = _column(found[1], known, where_label), _COMPARISONS[found[2].replace("==", "=")]
        rows = [(run, row) for run, row in rows if _holds(test, _ordered(row.get(name)), _ordered(found[3].strip()))]
    if sort is None:
        return [run for run, _ in rows]
    name = _column(sort.strip().removeprefix("-"), known, sort_label)
    keyed = [(key, run) for run, row in rows if (key := _ordered(row.get(name)))]
    keyed.sort(key=operator.itemgetter(0), reverse=sort.strip().startswith("-"))
    return [*(run for _, run in keyed), *(run for run, row in rows if not _ordered(row.get(name)))]


def columns_in(where: Sequence[str], sort: str | None) -> tuple[str, ...]:
    tested = (found[1] for it in where if (found := _CONDITION.fullmatch(it)))
    return tuple(it.strip() for it in (*([sort.strip().removeprefix("-")] if sort else []), *tested))


def _column(typed: str, known: Collection[str], label: str) -> str:
    name = typed.strip()
    alike = [it for it in known if it.casefold() == name.casefold()]
    if name in known or not known:
        return name
    if len(alike) == 1:
        return alike[0]
    raise SettingsError(f"{label} names {name[:80]!r}, which none of these runs has.{nearest(name, sorted(known))}")


def _ordered(value: Value) -> tuple[bool, float | str] | None:
    """Numbers go by their size, also where they are a variable's text, and before any other text."""
    if value is None or isinstance(value, datetime):
        return (True, value.isoformat()) if value else None
    with suppress(ValueError):
        if math.isfinite(number := float(value)):
            return False, number
    return True, str(value)


def _holds(test: Callable[[Any, Any], bool], value: tuple[bool, Any] | None, wanted: tuple[bool, Any] | None) -> bool:
    return test(value, wanted) if value and wanted and value[0] == wanted[0] else test is operator.ne
