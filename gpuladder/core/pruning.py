"""Which runs a prune keeps and why, and what it reports."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from gpuladder.core.pinned_inputs import InputKind, size_text
from gpuladder.core.records import Record
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import RunState
from gpuladder.core.tables import counted, table


class WhyKept(StrEnum):
    """A run has the first that holds."""

    NOT_OURS = "other-owner"
    FORMAT_1 = "format-1"
    ELSEWHERE = "other-store"
    UNFINISHED = "not-ended"
    UNSAVED = "not-pulled"
    RECENT = "recent"
    LATEST = "latest"
    HAS_MACHINE = "has-machine"
    IN_USE = "in-use"
    NEEDED = "needed"


_KEPT_AS = {
    WhyKept.NOT_OURS: "of other people or projects",
    WhyKept.FORMAT_1: "of format 1",
    WhyKept.ELSEWHERE: "in a store that was not read",
    WhyKept.UNFINISHED: "not ended",
    WhyKept.UNSAVED: "not pulled",
    WhyKept.RECENT: "too recent",
    WhyKept.LATEST: "a name's latest or last success",
    WhyKept.HAS_MACHINE: "still in a stack",
    WhyKept.IN_USE: "in use",
    WhyKept.NEEDED: "needed by a kept run",
}
RUNS_HEADER = ("run", "name", "state", "ended")
_MOST_IN_A_QUESTION = 20


class PrunedRun(Record):
    run_id: str
    name: str
    state: RunState
    ended_at: datetime

    def row(self) -> tuple[str, ...]:
        return self.run_id, self.name, self.state, f"{self.ended_at:%Y-%m-%d}"


class FreedStore(Record):
    url: str
    files: int
    bytes: int


class Pruned(Record):
    """What has been deleted, or with `dry_run` what would be."""

    dry_run: bool
    ended_before: datetime
    # Oldest first.
    runs: tuple[PrunedRun, ...] = ()
    stores: tuple[FreedStore, ...] = ()
    # How many runs stay for each reason.
    kept: dict[WhyKept, int] = {}

    @property
    def files(self) -> int:
        return sum(it.files for it in self.stores)

    @property
    def bytes(self) -> int:
        return sum(it.bytes for it in self.stores)


def summary_of(pruned: Pruned, verb: str) -> list[str]:
    """`verb` is such as "Deleted"."""
    before = f"that ended before {pruned.ended_before:%Y-%m-%d %H:%M} UTC"
    what = f"{counted(len(pruned.runs), 'run')} {before}" if pruned.runs else "files that no run needs"
    lines = [f"{verb} {what}:" if pruned.stores else f"Nothing to free: no run {before} can go."]
    lines += [f"  {size_text(it.bytes)} in {counted(it.files, 'file')} of {it.url}" for it in pruned.stores]
    if reasons := ", ".join(f"{count:,} {_KEPT_AS[why]}" for why, count in pruned.kept.items()):
        lines.append(f"Keeping {counted(sum(pruned.kept.values()), 'run')}: {reasons}.")
    return lines


def question_about(plan: Pruned) -> str:
    """It lists the newest runs, which are the likeliest to be missed."""
    lines = [table(RUNS_HEADER, [it.row() for it in plan.runs[-_MOST_IN_A_QUESTION:]])] if plan.runs else []
    if (more := len(plan.runs) - _MOST_IN_A_QUESTION) > 0:
        lines.append(f"and {more:,} older, which --dry-run lists")
    return "\n".join([*lines, *summary_of(plan, "This deletes"), f"Free {size_text(plan.bytes)}? It cannot be undone."])


@dataclass(frozen=True)
class RunFacts:
    # With the latest that any store knows of it.
    run: RunHistory
    # Whether it is of this project and this person.
    is_own: bool = True
    # Whether the store that decides about it has been read, and has it.
    is_in_its_store: bool = True
    # Whether a name's entries end with it, which may be an earlier run that a make has reused.
    has_its_name: bool = False
    # Whether a stack's state has the run, or still has the lease of one of its machines.
    has_machine: bool = False


def runs_to_keep(facts: Mapping[str, RunFacts], ended_before: float, in_use: Iterable[str]) -> dict[str, WhyKept]:
    """`facts` is by id, and so is the result."""
    latest, used = _latest_of_each_name([it.run for it in facts.values()]), set(in_use)
    kept = {}
    for run_id, it in facts.items():
        run = it.run
        reasons = {
            WhyKept.NOT_OURS: not it.is_own,
            WhyKept.FORMAT_1: run.format == 1 or bool(run.format_1_prefix),
            WhyKept.ELSEWHERE: not it.is_in_its_store or run.is_recorded_elsewhere,
            WhyKept.UNFINISHED: not run.finished,
            WhyKept.UNSAVED: not (run.is_saved or run.closed) and run.may_have_outputs,
            WhyKept.RECENT: end_of(run) >= ended_before,
            WhyKept.LATEST: it.has_its_name or run_id in latest,
            WhyKept.HAS_MACHINE: it.has_machine,
            WhyKept.IN_USE: run_id in used,
        }
        if reason := next((why for why, holds in reasons.items() if holds), None):
            kept[run_id] = reason
    waiting = list(kept)
    while waiting:
        for needed in runs_needed_by(facts[waiting.pop()].run):
            if needed in facts and needed not in kept:
                kept[needed] = WhyKept.NEEDED
                waiting.append(needed)
    return kept


def runs_needed_by(run: RunHistory) -> set[str]:
    """Those that it has read from, goes on from, or was queued behind."""
    needed = {pin.revision for pin in run.inputs if pin.kind == InputKind.RUN and pin.revision}
    if run.make:
        awaited = run.make.awaited.runs.values() if run.make.awaited else ()
        needed.update(run.make.earlier_runs, *(members.values() for members in awaited))
    return needed


def end_of(run: RunHistory) -> float:
    return max(run.created, (run.record and run.record.ended_at) or 0)


def _latest_of_each_name(runs: Iterable[RunHistory]) -> set[str]:
    """And the latest that has succeeded, so that a failure does not cost a name its last good result."""
    latest = dict[tuple[object, ...], str]()
    for run in sorted(runs, key=lambda it: (it.created, it.id)):
        name = run.project, run.owner, run.name
        latest[name] = run.id
        if run.is_saved and run.current and run.current.state == RunState.SUCCEEDED:
            latest[*name, RunState.SUCCEEDED] = run.id
    return set(latest.values())
