"""After a run: its machine is released, unless it has other runs or waits for some, and its stack is tidied."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress

from gpuladder.config.instructions import Instructions
from gpuladder.core import power
from gpuladder.core.caller import poll
from gpuladder.core.costs import CostRecord
from gpuladder.core.errors import CouldNotAskError, GoneError, GpuladderError, GuardError, SettingsError
from gpuladder.core.gate import Outcome
from gpuladder.core.reconcile import NextStep
from gpuladder.core.records import Claim, Machine
from gpuladder.core.run_history import RunHistory
from gpuladder.engine.state import StackState
from gpuladder.lanes.registry import spec_of
from gpuladder.machines.context import Context
from gpuladder.runs.finding import runs_of
from gpuladder.runs.open_run import OpenRun, RunObservation
from gpuladder.runs.recording import record_end
from gpuladder.store import layout
from gpuladder.store.opening import store_errors_as_ours

# A machine that cannot stop goes on running when its guard fails, so there is no end to wait for.
_UNSTOPPABLE_GUARD_SECONDS = 15


def record_end_and_release(opened: OpenRun, observed: RunObservation, *, tidy: bool = True) -> Outcome | None:
    """For a run that is over. Without `tidy` no Pulumi is run, and the stack's state goes on naming the machine."""
    context, run = opened.context, observed.run
    if not record_end(opened, run) and run.is_saved:
        if opened.is_in_state:
            _note_the_end_in_the_state(opened, run)
        elif observed.live and not run.keep:
            opened.machine_stays = True
            context.reporter.warn(
                f"{opened.machine_name} is not released until the run's end is in `results`, or another computer would "
                f"start the run again. Once that store is back, run `gpuladder wait {run.id}`."
            )
            return None
    outcome = None
    if _stays_for_other_runs(opened, observed) or not (opened.is_in_state or run.is_guest) or not opened.state.lease:
        return None
    is_unused = _was_never_used(run, observed)
    if not run.keep and (run.releases_machine or is_unused):
        if not run.may_share_its_machine or is_unused or _holds_nothing_unsaved(context, opened.state, run):
            outcome = _release(opened, run, is_unused)
    elif run.claim and run.claim.machine.members and run.closed and not run.keep:
        _end_what_is_left(opened, run.claim)
    elif run.claim and run.is_kept_for_missing_output and not run.may_share_its_machine:
        opened.close()
        # One that cannot be stopped, or has gone, is left to its watchdog and the reaper.
        with suppress(SettingsError, GoneError):
            if not was_started_since(run, power.describe_ours(lane := context.lanes(run.claim.site), run.claim)):
                power.stop(lane, run.claim, context.caller)
    if not run.may_share_its_machine and (due := CostRecord.after_run(run, context.clock.now())):
        context.costs.add(due)
    if tidy:
        tidy_stack(context, opened.state.stack)
        opened.read_state_again()
    return outcome


def tidy_stack(context: Context, stack: str) -> bool:
    """Once its runs are over and its machines are gone, only the last `up`'s run stays in a state."""
    from gpuladder.engine.operations import PulumiRunner
    from gpuladder.machines.gated_stack import gate_of

    state = context.backend.plain_state(stack)
    if not (state.lease and state.run) or gate_of(context, stack).machines(state) != ([], None):
        return False
    runs = [_ended(context, run) for run in runs_of(context, state)]
    if not all(run.finished for run in runs):
        return False
    if len(runs) > 1 or runs[0].linger_seconds:
        dues = filter(None, (CostRecord.after_run(run, context.clock.now()) for run in runs if run.is_on(state.claim)))
        if last := max(dues, key=lambda record: record.due, default=None):
            context.costs.add(last)
    context.backend.require_disk_space(stack)
    PulumiRunner(context.project, stack, context.caller).up(Instructions(run_action="tidy", run_history=runs[0]))
    return True


def was_started_since(run: RunHistory, live: Machine) -> bool:
    """Somebody wants a machine that has been started again since its run ended."""
    return live.started > ((run.current and run.current.ended_at) or 0)


def _end_what_is_left(opened: OpenRun, claim: Claim) -> None:
    from gpuladder.machines.gated_stack import gate_of

    opened.close()
    try:
        gate_of(opened.context, opened.state.stack).end_lost_group(claim)
    except GuardError as error:
        opened.context.reporter.warn(str(error))


def _note_the_end_in_the_state(opened: OpenRun, run: RunHistory) -> None:
    """Another computer would otherwise take the run for lost, once its machine had gone."""
    from gpuladder.engine.operations import PulumiRunner

    if (saved := opened.state.run) and not (saved.finished and saved.is_saved):
        runner = PulumiRunner(opened.context.project, opened.state.stack, opened.context.caller)
        runner.up(Instructions(run_action="note-end", run_history=run))
        opened.read_state_again()


def _stays_for_other_runs(opened: OpenRun, observed: RunObservation) -> bool:
    """Tells the agent of results that were pulled. If it has nothing more to do, it then takes no more runs."""
    run, record = observed.run, observed.run.current
    is_there = record and (record.accepted_at or record.started_at) and observed.machine_state == "running"
    if not (record and is_there) or not (run.may_share_its_machine or (record.pulled and opened.is_logged_in)):
        return False
    try:
        with opened.machine(observed) as remote:
            is_done = remote.finish(
                is_pulled=record.pulled, may_close=run.releases_machine, even_if_it_lingers=opened.is_in_the_way
            )
    except CouldNotAskError:
        # It may be releasing itself. If it is not, its own gate does that later.
        live = run.claim and opened.lanes(run.claim.site).describe(run.claim.machine)
        is_done = not (live and live.status == "running")
    opened.machine_stays = run.may_share_its_machine and not is_done
    return opened.machine_stays


def _was_never_used(run: RunHistory, observed: RunObservation) -> bool:
    """Whether its machine was rented for an attempt that it has never accepted."""
    record = run.current
    is_accepted = (
        record and (record.accepted_at or record.exit_code is not None)
    ) or observed.seen.current_attempt_accepted
    return (
        run.closed and observed.machine_state == "running" and not (is_accepted or run.claim_was_used or run.is_guest)
    )


def _holds_nothing_unsaved(context: Context, state: StackState, run: RunHistory) -> bool:
    others = (_ended(context, it) for it in runs_of(context, state) if it.id != run.id and it.is_on(run.claim))
    return all(it.releases_machine or (it.finished and not it.any_attempt_started) for it in others)


def _ended(context: Context, run: RunHistory) -> RunHistory:
    """With its end, if it has one by now."""
    if run.finished and (run.is_saved or run.closed):
        return run
    with OpenRun(context, run) as opened:
        if (observed := opened.observe()).step != NextStep.DONE:
            return observed.seen
        record_end(opened, observed.run)
        return observed.run


def _release(opened: OpenRun, run: RunHistory, is_unused: bool) -> Outcome:
    from gpuladder.machines.gated_stack import gate_of

    context = opened.context
    with opened.lending_its_login(), context.costs.even_through_pulumi():
        if run.is_in_store:
            _let_it_run_its_guard(opened, run)
        outcome = gate_of(context, opened.state.stack).release_after_run(
            run, None if is_unused else _guard_evidence(opened)
        )
    if outcome.action == "guarded":
        context.reporter.warn(outcome.detail)
    return outcome


def _let_it_run_its_guard(opened: OpenRun, run: RunHistory) -> None:
    """A machine that has saved its own results is at its gate already, and a guard should not run twice at once."""
    is_at_its_gate = run.current and opened.lanes.caller.clock.now() >= (run.current.ended_at or 0) + run.linger_seconds
    if (claim := run.claim) and (terms := opened.state.terms) and opened.state.guarded and is_at_its_gate:
        limit = terms.guard_seconds + 30 if spec_of(claim.site.lane).can_stop else _UNSTOPPABLE_GUARD_SECONDS
        for _ in poll(opened.context.caller, f"{claim.name} to run its guard", 0 if opened.is_in_the_way else limit):
            live = opened.lanes(claim.site).describe(claim.machine)
            if live is None or live.status == "stopped" or was_started_since(run, live):
                return


def _guard_evidence(opened: OpenRun) -> Callable[[Machine, list[str]], bool]:
    def has_passed(machine: Machine, guards: list[str]) -> bool:
        with suppress(GpuladderError), store_errors_as_ours():
            if opened.results and (written := opened.results.get(layout.GUARD_PASSED)):
                passed = json.loads(written)
                digests = {hashlib.sha256(guard.encode()).hexdigest() for guard in guards or [""]}
                return bool(digests == {passed["guardSha256"]} and machine.started <= passed["at"])
        return False

    return has_passed
