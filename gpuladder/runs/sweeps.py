"""`run --each`: a make of one job, whose members are reported as runs."""

from collections.abc import Sequence
from pathlib import Path

from gpuladder.core.errors import GpuladderError
from gpuladder.core.events import Event, JobChanged, Progress, RunChanged
from gpuladder.core.job import Job
from gpuladder.core.job_graph import Each, members_of, shown_value
from gpuladder.core.make_report import NOT_RUN_YET, JobStatus, MakeReport
from gpuladder.core.names import parse_stack
from gpuladder.core.reporter import Reporter
from gpuladder.core.reports import RunStatuses
from gpuladder.core.run_record import RunState
from gpuladder.core.run_status import RunStatus
from gpuladder.local.make_journal import Journal
from gpuladder.machines.context import Context
from gpuladder.runs.make.control import cancel, make, wait
from gpuladder.runs.make.planning import plan_sweep
from gpuladder.runs.resolving import ResolvedJob


def sweep(
    context: Context,
    job: Job,
    each: Each,
    *,
    parallel: int | None,
    detach: bool,
    to: Path | None,
    wait_for_capacity: bool,
    resolved: ResolvedJob | None = None,
) -> RunStatuses:
    """Detached, it returns once every member has started or is in a machine's queue."""
    plan = plan_sweep(context, job, each, parallel, to, wait_for_capacity, resolved)
    name, reporter = context.project.stack_named(job.name), context.reporter
    heard, reasons = dict[str, RunStatus](), dict[str, str]()

    def as_a_run(row: JobStatus) -> RunStatus:
        if (status := heard.get(row.run_name)) and status.run_id == row.run_id and status.state == row.state:
            return status
        state = RunState({"waiting": RunState.QUEUED, "blocked": RunState.FAILED}.get(row.state, row.state))
        detail = row.reason if row.state == "blocked" else row.detail if row.exit_status else ""
        machine = parse_stack(row.run_name, name.prefix).machine
        return RunStatus(name=machine, stack=row.run_name, run_id=row.run_id or "", state=state, detail=detail)

    def hear(event: Event) -> None:
        if isinstance(event, RunChanged):
            heard[event.stack] = event.status
        if not isinstance(event, JobChanged):
            reporter.emit(event)
        elif reasons.get(event.stack) != (reason := event.job.reason) and reason not in ("", NOT_RUN_YET):
            reasons[event.stack] = reason
            text = f"Running it again: {reason}" if event.job.action == "run" else reason[0].upper() + reason[1:]
            reporter.emit(Progress(text=f"{text}.", stack=event.stack))

    def as_runs(report: MakeReport) -> RunStatuses:
        billing = {machine.stack for machine in report.machines}
        runs = (as_a_run(row) for row in report.jobs)
        released = {"machine": "gone", "lingers": False}
        is_lingering = context.project.settings(None, plan.jobs[0].changes).job.linger_seconds
        return RunStatuses(
            runs=tuple(
                it.model_copy(update=released)
                if it.lingers and it.machine_stack not in billing and not is_lingering
                else it
                for it in runs
            )
        )

    for member in members_of(each):
        stack = parse_stack(f"{name.stack}-{member.number}", name.prefix)
        detail = " ".join(f"{key}={shown_value(key, value)}" for key, value in member.env.items())
        queued = RunStatus(name=stack.machine, stack=stack.stack, state=RunState.STARTING, detail=detail)
        reporter.emit(RunChanged(text="queued", stack=stack.stack, status=queued))
    try:
        return as_runs(make(context.reporting_to(Reporter(hear)), plan, detach=detach))
    except GpuladderError as error:
        error.result = as_runs(error.result) if isinstance(error.result, MakeReport) else error.result
        raise


def finish_sweep(context: Context, journal: Journal, to: Path | None, cancelled: Sequence[str] = ()) -> None:
    """Waits for the members that are left, or cancels those of these jobs. Their runs then tell the rest."""

    def hear(event: Event) -> None:
        if not isinstance(event, JobChanged):
            context.reporter.emit(event)

    quiet = context.reporting_to(Reporter(hear))
    try:
        if cancelled:
            cancel(quiet, journal, cancelled)
        else:
            wait(quiet, journal, to and to.expanduser().absolute())
    except GpuladderError as error:
        error.result = None
        raise
