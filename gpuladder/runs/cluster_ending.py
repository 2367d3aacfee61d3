"""Ends a cluster that cannot end itself, where a watchdog would have stopped or deleted its machine."""

from collections.abc import Sequence
from pathlib import Path

from gpuladder.core.errors import GpuladderError, GuardError, LockedError, reported_class
from gpuladder.core.names import short_name
from gpuladder.core.reaper_only import is_beyond_reach, needs_reaper
from gpuladder.core.reconcile import NextStep
from gpuladder.core.records import Found
from gpuladder.core.reports import ReapedStack
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import EndReason
from gpuladder.engine.state import StackState
from gpuladder.machines.context import Context
from gpuladder.machines.gated_stack import GatedStack, gate_of
from gpuladder.runs.finding import require_run
from gpuladder.runs.open_run import OpenRun

# After a run's end, a client that follows it gets this long to pull its outputs, unless the grace is shorter.
_PULLING_SECONDS = 120


def end_if_over(context: Context, state: StackState, runs: Sequence[RunHistory], dry_run: bool) -> ReapedStack | None:
    """For the reaper: a cluster whose runs have ended unsaved, are lost for good, or could not be started."""
    if not (state.run and runs) or state.run.keep or not all(_is_over(context, state, run) for run in runs):
        return None
    if not (cluster := _cluster_of(context, state)):
        return None
    detail = "its run is over, and its cluster cannot end itself"
    if dry_run:
        return ReapedStack(stack=state.stack, action="would-release", detail=detail)
    try:
        _end(context, state, cluster, EndReason.EXPIRY)
    except GuardError as error:
        raise GuardError(f"Its cluster cannot be stopped, and still bills: {error}", still_bills=True) from None
    return ReapedStack(stack=state.stack, action="released", detail=detail)


def cancel_and_end(context: Context, run_id: str, to: Path | None) -> bool:
    """For the client that has rented it. False if the run has no such cluster."""
    from gpuladder.runs.waiting import cancel, wait

    try:
        run = require_run(context, run_id)
    except GpuladderError:
        # A run is recorded before anything is rented for it.
        return False
    stack = run.stack or run.name
    try:
        if not (listed := context.backend.find(stack)) or not _cluster_of(context, context.backend.plain_state(listed)):
            return False
        context.reporter.say("Saving the run and ending its cluster, which nothing else would end.")
        try:
            with OpenRun(context, run) as opened:
                if opened.observe().step != NextStep.DONE:
                    cancel(opened)
                    wait(opened, to)
        except GpuladderError as error:
            context.reporter.warn(str(error))
        if cluster := _cluster_of(context, state := context.backend.plain_state(listed)):
            _end(context, state, cluster, EndReason.CANCEL)
    except (GpuladderError, KeyboardInterrupt) as error:
        bills = f"Its cluster may still bill, and cannot end itself. Run `gpuladder terminate {short_name(stack)}`."
        if isinstance(error, GpuladderError):
            raise reported_class(error)(f"{error}\n{bills}", still_bills=True) from None
        context.reporter.warn(bills)
    return True


def _cluster_of(context: Context, state: StackState) -> Found | None:
    """It asks no cloud about a stack that is known to have another kind of machine."""
    if not state.lease or (state.claim and not state.claim.machine.members):
        return None
    if not state.claim and not any(site.access.get("hasClusters") for site in state.lease.sites):
        return None
    machines, lookup_error = gate_of(context, state.stack).machines(state)
    cluster = next((found for found in machines if needs_reaper(found.machine)), None)
    if lookup_error and not cluster:
        raise lookup_error
    return cluster


def _is_over(context: Context, state: StackState, run: RunHistory) -> bool:
    if run.keep or not (run.finished or (run.start_error and not run.current_attempt_accepted)):
        return False
    if not (run.current and run.current.ended_at) or run.closed:
        return True
    pulling = 0 if run.is_saved else min(_PULLING_SECONDS, state.terms.grace_seconds if state.terms else 0)
    return context.clock.now() >= run.current.ended_at + max(run.linger_seconds, pulling)


def _end(context: Context, state: StackState, cluster: Found, reason: EndReason) -> None:
    """Once its head is down, waiting could neither save the results nor run the guard."""
    is_readable = not is_beyond_reach(cluster.machine)
    if state.run:
        context.runs.remember(context, state)
    if is_readable:
        context.runs.save_results(context, state, reason, True)
    elif state.had_login and state.claimed().machine.id == cluster.machine.id:
        GatedStack(context, state.stack).save_work(state, cluster, unattended=reason == EndReason.EXPIRY)
    # Another command may have begun a run there meanwhile.
    now = context.backend.plain_state(state.stack)
    if (now.run and (now.run.id, now.run.keep)) != (state.run and (state.run.id, state.run.keep)):
        raise LockedError(f"Another command has just taken {state.stack} over.")
    gate_of(context, state.stack).terminate(skip_guard=not is_readable)
