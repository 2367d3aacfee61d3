"""What the reaper does for a stack's runs: it starts the attempts that are due, and clears up after the last."""

from gpuladder.core.costs import CostRecord
from gpuladder.core.errors import GpuladderError
from gpuladder.core.reconcile import NextStep
from gpuladder.core.reports import ReapedStack
from gpuladder.core.run_history import RunHistory
from gpuladder.engine.state import StackState
from gpuladder.machines.context import Context
from gpuladder.runs.cluster_ending import end_if_over
from gpuladder.runs.finding import runs_of
from gpuladder.runs.open_run import OpenRun, RunObservation
from gpuladder.runs.recording import record_end
from gpuladder.runs.releasing import record_end_and_release, was_started_since
from gpuladder.runs.renting import start_attempts_that_are_due


def tend(context: Context, state: StackState, has_machine: bool, dry_run: bool) -> ReapedStack | None:
    """Returns None where the stack's runs needed nothing. One run's failure does not hold up the others."""
    runs, recovered, failures = list[RunHistory](), list[str](), list[GpuladderError]()
    for run in runs_of(context, state):
        try:
            run, was_due = _recover_or_record_end(context, run, has_machine, dry_run)
        except GpuladderError as error:
            failures.append(error)
            continue
        runs.append(run)
        if was_due and not run.finished:
            recovered.append(f"attempt {run.attempt}" + ("" if run.name == state.name.stack else f" of {run.name}"))
    if failures:
        raise failures[0]
    if recovered:
        return ReapedStack(
            stack=state.stack, action="would-recover" if dry_run else "recovered", detail=", ".join(recovered)
        )
    row = None
    if runs and all(run.finished for run in runs) and state.run:
        last = max(runs, key=lambda run: (run.current and run.current.ended_at) or 0)
        with OpenRun(context, last) as opened:
            row = _release(opened, state.stack, opened.observe(), has_machine, dry_run)
    return row or (end_if_over(context, state, runs, dry_run) if has_machine else None)


def cost_records(context: Context, state: StackState) -> list[CostRecord]:
    now, runs = context.clock.now(), list[RunHistory]()
    try:
        for run in (it for it in runs_of(context, state) if it.is_on(state.claim) or not it.claim):
            with OpenRun(context, run) as opened:
                observed = None if run.finished else opened.observe()
            runs.append(observed.seen if observed else run)
            if observed and observed.lookup_error:
                raise observed.lookup_error
    except GpuladderError as error:
        context.reporter.warn(f"the latest traffic of {state.name.machine}, or its end, may be missing: {error}")
    dues = [CostRecord.after_run(run, now) for run in runs]
    due = max(filter(None, dues), key=lambda record: record.due, default=None) if all(dues) else None
    return [record for record in (due, *(CostRecord.traffic_of(run, now) for run in runs)) if record]


def _recover_or_record_end(
    context: Context, run: RunHistory, has_machine: bool, dry_run: bool
) -> tuple[RunHistory, bool]:
    """The run afterwards, and whether an attempt was due."""
    if run.finished and run.is_saved:
        return run, False
    with OpenRun(context, run) as opened:
        observed = opened.observe()
        # A first attempt that found no machine has told its user so. Renting for it days later would surprise them.
        was_accepted = observed.run.attempt > 1 or has_machine or observed.run.is_guest
        is_due = observed.step == NextStep.RECOVER or (
            observed.step == NextStep.START and was_accepted and not observed.lookup_error
        )
        if is_due and observed.run.is_recorded_elsewhere:
            return observed.seen, False
        if is_due and not dry_run:
            observed = start_attempts_that_are_due(opened)
        if observed.step == NextStep.DONE and not dry_run:
            record_end(opened, observed.run)
        return observed.run, is_due


def _release(
    opened: OpenRun, stack: str, observed: RunObservation, has_machine: bool, dry_run: bool
) -> ReapedStack | None:
    run, live = observed.run, observed.live
    is_wanted = not run.releases_machine or (live and was_started_since(run, live))
    if observed.step != NextStep.DONE or (has_machine and is_wanted):
        return None
    assert run.current is not None
    detail = f"its run has ended: {run.current.shown_state}"
    if dry_run:
        lingers = (
            live and live.active and opened.lanes.caller.clock.now() < (run.current.ended_at or 0) + run.linger_seconds
        )
        return None if lingers else ReapedStack(stack=stack, action="would-release", detail=detail)
    if (outcome := record_end_and_release(opened, observed)) and outcome.action == "guarded":
        return ReapedStack(stack=stack, action="guarded", detail=outcome.detail)
    is_released = not opened.machine_stays and (outcome.action == "destroyed" if outcome else not has_machine)
    return ReapedStack(stack=stack, action="released", detail=detail) if is_released else None
