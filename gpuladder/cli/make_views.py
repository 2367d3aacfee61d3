"""Makes and the timer as text for a person."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from gpuladder.cli.views import Part, Table, as_text
from gpuladder.core.make_report import NOT_RUN_YET, JobStatus, MakeReport
from gpuladder.core.reports import RunStatuses, TimerStatus
from gpuladder.core.run_record import RunState
from gpuladder.core.run_status import RunStatus
from gpuladder.core.tables import counted, dollars, on_nodes, span, time_taken

HEADER = ("job", "state", "machine", "time", "cost", "detail")
# A sweep with more members is shown as one row for each way in which they stand.
_MOST_MEMBERS_SHOWN = 30


class MakeAndRuns(MakeReport):
    runs: tuple[RunStatus, ...]


def state_of(job: JobStatus) -> str:
    return "up to date" if job.action == "reuse" and job.state == RunState.SUCCEEDED else job.state


def cells(job: JobStatus) -> list[str]:
    seconds = job.started_at and (job.ended_at or time.time()) - job.started_at
    cost = f"~{dollars(job.cost)}" if job.started_at else "-"
    detail = job.reason if job.state == RunState.SUCCEEDED and not job.exit_status else job.detail or job.reason
    detail = "" if detail == NOT_RUN_YET and job.started_at else detail
    return [job.name, state_of(job), on_nodes(job.machine, job.nodes) or "-", time_taken(seconds), cost, detail]


def what_goes_on(report: MakeReport, *, by_id: bool = False) -> Iterator[str]:
    """`by_id` is for a make other than the one that `wait` and `cancel` would take in this folder."""
    wait, cancel = (
        f"`gpuladder {command} {report.id}`" if by_id else f"`gpuladder {command}`" for command in ("wait", "cancel")
    )
    live = [job for job in report.jobs if not job.is_over and job.state != "waiting"]
    if live:
        yield f"Under way, also with this computer off: {_names(live)}."
    if waiting := [job for job in report.jobs if job.state == "waiting"]:
        yield f"To be started by {wait}, or by `gpuladder timer install`: {_names(waiting)}."
    yield from _billing(report)
    if any(job.state == RunState.STARTING and not job.machine for job in live):
        yield "A machine that was being rented may bill too, until one of these commands uses or deletes it."
    yield f"{wait} goes on with the make, and {cancel} ends it and its machines."


@as_text.register
def _make(report: MakeReport) -> Iterator[Part]:
    if report.is_dry_run:
        yield from _dry_run(report)
        return
    yield Table(HEADER, _folded(report.jobs, map(cells, report.jobs), kept=(1,)))
    if not report.is_over:
        yield from what_goes_on(report)
        return
    counts = Counter(map(state_of, report.jobs))
    if counts.keys() == {"up to date"}:
        yield f"Nothing to do. The results are in {_near(report.results)}."
    else:
        how = ", ".join(f"{count:,} {state}" for state, count in counts.items())
        yield f"{how}, for about {dollars(report.cost)}. The results are in {_near(report.results)}."
    yield from _billing(report)


@as_text.register
def _make_and_runs(found: MakeAndRuns) -> Iterator[Part]:
    yield from _make(found)
    of_the_make = {job.run_name for job in found.jobs}
    if others := tuple(run for run in found.runs if run.stack not in of_the_make):
        yield from as_text(RunStatuses(runs=others))


@as_text.register
def _timer(timer: TimerStatus) -> Iterator[Part]:
    if not timer.scheduler:
        yield "No timer is installed. `gpuladder timer install` puts `reap` on this computer's scheduler."
        return
    worked = timer.last_worked_at
    when = f"last worked {span(time.time() - worked.timestamp())} ago" if worked else "has not worked yet"
    yield f"The timer is on {timer.scheduler}, every {counted(timer.every_minutes, 'minute')}. It {when}."
    if timer.problem:
        yield f"warning: {timer.problem}" + (f"\nIts last output is in {timer.log}." if timer.log else "")


def _dry_run(report: MakeReport) -> Iterator[Part]:
    rows = (
        [
            job.name,
            job.action,
            on_nodes(job.offer, job.nodes) or "-",
            dollars(job.price_per_hour),
            time_taken(job.estimated_seconds),
            job.reason,
        ]
        for job in report.jobs
    )
    yield Table(("job", "action", "offer", "an hour", "time", "note"), _folded(report.jobs, rows, kept=(1, 2, 3, 4, 5)))
    if not (count := sum(job.action == "run" for job in report.jobs)):
        yield "Nothing to do."
        return
    likely = "" if report.estimated_cost is None else f", about {dollars(report.estimated_cost)} by earlier runs,"
    most = "a cost with no upper limit" if report.max_cost is None else f"at most {dollars(report.max_cost)}"
    yield f"{count:,} of {len(report.jobs):,} would run{likely} for {most}. `maxHours` and --max-cost set limits."


def _folded(jobs: Sequence[JobStatus], rows: Iterable[list[str]], kept: Sequence[int]) -> list[list[str]]:
    """The rows of a large sweep that agree in the columns `kept` become one. Its first failures keep their own."""
    sizes, failures = Counter(job.name.partition("/")[0] for job in jobs), 0
    groups: dict[tuple[str, ...], list[list[str]]] = {}
    for job, row in zip(jobs, rows, strict=True):
        name, failures = job.name.partition("/")[0], failures + bool(job.exit_status)
        is_shown = sizes[name] <= _MOST_MEMBERS_SHOWN or (job.exit_status and failures <= _MOST_MEMBERS_SHOWN)
        groups.setdefault((job.name,) if is_shown else (name, *(row[it] for it in kept)), []).append(row)
    return [
        same[0]
        if len(same) == 1
        else [f"{key[0]} ({len(same):,})", *(it if n in kept else "-" for n, it in enumerate(same[0][1:], 1))]
        for key, same in groups.items()
    ]


def _billing(report: MakeReport) -> Iterator[str]:
    if report.machines:
        each = ", ".join(f"{it.name} at {dollars(it.price_per_hour)} an hour" for it in report.machines)
        yield f"Still billing: {each}."


def _names(jobs: Sequence[JobStatus]) -> str:
    counts = Counter(job.name.partition("/")[0] for job in jobs)
    return ", ".join(name if count == 1 else f"{name} ({count:,})" for name, count in counts.items())


def _near(path: str) -> str:
    return min(path, os.path.relpath(path or "."), key=len)
