"""The reaper's pass, with the makes that nobody is attached to."""

from gpuladder.core.errors import GpuladderError, combined_error
from gpuladder.core.events import Event, StackReaped, Warned
from gpuladder.core.make_report import MakeReport
from gpuladder.core.reporter import Reporter
from gpuladder.core.reports import ReapedStack, ReapReport
from gpuladder.core.tables import counted
from gpuladder.local.make_journal import Journal, journals_of
from gpuladder.machines.context import Context
from gpuladder.machines.reap import reap


def reap_and_advance(context: Context, dry_run: bool, parallel: int) -> ReapReport:
    """Expired machines come first, since a make may wait long for a machine."""
    errors = list[GpuladderError]()
    try:
        report = reap(context, dry_run, parallel)
    except GpuladderError as error:
        if not isinstance(error.result, ReapReport):
            raise
        errors, report = [error], error.result
    for journal in reversed([it for it in journals_of(context.stores.project_id) if it.is_unfinished]):
        try:
            row = _advance(context, journal, dry_run)
        except GpuladderError as error:
            errors.append(error)
            row = ReapedStack(stack=f"make {journal.id}", action="failed", detail=str(error))
        if row:
            text = f"{row.action} ({row.detail})"
            context.reporter.emit(StackReaped(text=text, stack=row.stack, action=row.action, detail=row.detail))
            report = report.model_copy(update={"stacks": (*report.stacks, row)})
    if failure := errors[0] if len(errors) == 1 else combined_error("\n".join(map(str, errors)), errors):
        raise failure.with_result(report)
    return report


def _advance(context: Context, journal: Journal, dry_run: bool) -> ReapedStack | None:
    from gpuladder.runs.make.control import advance, as_last_noted

    def only_warnings(event: Event) -> None:
        if isinstance(event, Warned):
            context.reporter.emit(event)

    report: MakeReport | None = None
    if not dry_run:
        report = advance(context.reporting_to(Reporter(only_warnings)), journal)
    elif not journal.is_driven:
        report = as_last_noted(context, journal)
    if report is None:
        return None
    detail = f"{sum(job.is_over for job in report.jobs)} of {counted(len(report.jobs), 'job')} over"
    return ReapedStack(stack=f"make {journal.id}", action="would-advance" if dry_run else "advanced", detail=detail)
