"""Gets a run a machine through Pulumi: for its first attempt, and for any that is due later."""

from contextlib import suppress

from gpuladder.config.instructions import Instructions
from gpuladder.core.errors import (
    CloudError,
    CouldNotAskError,
    GpuladderError,
    LockedError,
    MachineError,
    reported_class,
)
from gpuladder.core.names import StackName, spare_stack
from gpuladder.core.reconcile import NextStep
from gpuladder.core.run_history import RunHistory
from gpuladder.local.files import locked, state_path
from gpuladder.local.shortcuts import forget_shortcut
from gpuladder.machines.context import Context
from gpuladder.machines.flags import without_saved_run
from gpuladder.machines.gated_stack import gate_of
from gpuladder.machines.lifecycle import WAIT_FOR_CAPACITY_MINUTES
from gpuladder.machines.owned_stack import OwnedStack
from gpuladder.runs.early_login import EarlyLogin
from gpuladder.runs.finding import runs_of
from gpuladder.runs.lost_machines import add_what_still_bills
from gpuladder.runs.open_run import OpenRun, RunObservation, handover_lock
from gpuladder.runs.recording import record_end
from gpuladder.runs.releasing import record_end_and_release
from gpuladder.runs.resolving import ResolvedJob

# Another computer that has recorded a handover is given so long to send the run's code.
_HANDOVER_SECONDS = 600


def rent_for(
    context: Context,
    run: RunHistory,
    job: ResolvedJob,
    earlier_runs: int,
    *,
    wait_for_capacity: bool,
    early: EarlyLogin | None,
) -> None:
    """Returns once the new run's command has started, or the run has ended."""
    stack = _stack_for(context, run)
    if job.settings.nodes > 1:
        # One that an earlier machine has left would have `sync` reach only the head.
        name = context.project.stack_named(stack)
        forget_shortcut(context.project.folder, {name.stack, name.short, name.machine})
    instructions = _instructions(context, run, stack, job, earlier_runs, wait_for_capacity)
    try:
        _up(early.watching_the_bootstrap(context, stack) if early else context, stack, instructions)
    except GpuladderError as error:
        listed = context.backend.find(stack)
        if not ((saved := listed and context.backend.plain_state(listed).run) and saved.id == run.id):
            raise
        with OpenRun(context, saved) as opened:
            _after_failed_start(opened, error, 1)
            start_attempts_that_are_due(opened)


def start_attempts_that_are_due(
    opened: OpenRun, job: ResolvedJob | None = None, *, wait_for_capacity: bool = False
) -> RunObservation:
    while (observed := opened.observe()).step.starts_an_attempt:
        start_next_attempt(opened, observed, job, wait_for_capacity=wait_for_capacity)
    return observed


def start_next_attempt(
    opened: OpenRun, observed: RunObservation, job: ResolvedJob | None = None, *, wait_for_capacity: bool = False
) -> None:
    """It also returns if the new machine dies before the command starts, so observe the run again afterwards.

    `job` is given by the client that submits the run."""
    context, due = opened.context, observed.run
    if due.is_guest:
        return _withdraw(opened, observed)
    if due.is_recorded_elsewhere:
        raise MachineError(
            f"The run {due.id} has no `results`, so only the computer that started it knows whether it has finished. "
            f"`gpuladder wait {due.id}` there recovers it."
        )
    if not (due.stack and (opened.is_in_state or due.keep)):
        opened.decide(due.replace(stack=_stack_for(context, due), placed_at=context.clock.now()))
    stack = opened.run.stack
    try:
        _up(context, stack, _instructions(context, opened.recorded, stack, job, None, wait_for_capacity))
    except LockedError:
        raise
    except GpuladderError as error:
        opened.read_state_again()
        _after_failed_start(opened, error, due.attempt)
    finally:
        opened.read_state_again()
    return None


def _withdraw(opened: OpenRun, observed: RunObservation) -> None:
    """For a run that was handed to a machine and has not arrived. A machine never starts a run that it has declined."""
    run, caller = observed.run, opened.context.caller
    if observed.lookup_error:
        raise CouldNotAskError(f"whether {opened.machine_name} has got the run cannot be told: {observed.lookup_error}")
    lock = handover_lock(run.id)
    if (
        not (opened.is_being_submitted or state_path("locks", lock).exists())
        and caller.clock.now() < run.placed_at + _HANDOVER_SECONDS
    ):
        raise LockedError(f"Another computer is handing the run {run.id} to {opened.machine_name}.")
    with locked(lock, "the command that is submitting the run", caller), opened.machine(observed) as remote:
        opened.learn(remote.withdraw(run.attempt))


def _stack_for(context: Context, run: RunHistory) -> str:
    """The stack of the run's name, unless that has a machine which other runs still need."""
    spare = spare_stack(run.name, run.id)
    if run.stack == spare or not (listed := context.backend.find(run.name)):
        return run.stack or run.name
    state = context.backend.plain_state(listed)
    is_taken = state.lease or (state.run and not state.run.finished) or "job" in context.project.own(run.name)
    if run.make and (run.make.is_packed or not run.keep) and is_taken and not (state.run and state.run.id == run.id):
        return spare
    if not (state.lease and state.run) or state.run.id == run.id or state.run.keep:
        return run.name
    if state.lease.owner != run.owner:
        return spare
    others = [it for it in runs_of(context, state) if it.id != run.id]
    is_shared = any(it.may_share_its_machine and it.current for it in others)
    last = max(others, key=lambda it: (it.is_on(state.claim), not it.finished, it.created))
    with OpenRun(context, last) as opened:
        observed = opened.observe()
        if observed.step == NextStep.DONE and observed.live and observed.run.releases_machine:
            opened.is_in_the_way = True
            record_end_and_release(opened, observed, tidy=False)
            observed = opened.observe()
    return spare if is_shared and (observed.live or observed.step != NextStep.DONE) else run.name


def _instructions(
    context: Context,
    run: RunHistory,
    stack: str,
    job: ResolvedJob | None,
    earlier_runs: int | None,
    wait_for_capacity: bool,
) -> Instructions:
    new_run = job and job.for_stack(context.project, stack, earlier_runs)
    wait_minutes = WAIT_FOR_CAPACITY_MINUTES if wait_for_capacity else None
    claims = filter(None, (run.claim, *(lost.claim for lost in run.lost)))
    nodes = job.settings.nodes if job else max((claim.machine.node_count for claim in claims), default=1)
    return Instructions(
        run_action="start",
        run_history=run,
        new_run=new_run,
        wait_minutes=wait_minutes,
        is_attended=context.attends(run, nodes),
    )


def _up(context: Context, stack: str, instructions: Instructions) -> None:
    """The reaper recovers anybody's runs, but only a stack's owner begins one."""
    name: StackName = context.project.stack_named(stack)
    run, is_new = instructions.run_history, instructions.new_run is not None
    assert run is not None
    owned = OwnedStack(context, name, create=True, secrets=False, owner=run.owner, any_owner=not is_new)
    runner = owned.runner()
    if is_new:
        runner.configure(without_saved_run(context.project.own(stack)))
    owned.run_pulumi(runner, instructions)
    if is_new:
        owned.say_price_if_kept()


def _after_failed_start(opened: OpenRun, error: GpuladderError, attempt: int) -> None:
    """Leaves no machine billing for a command that never started. Raises, unless another attempt is worth making."""
    context = opened.context
    try:
        observed = opened.observe()
    except GpuladderError:
        if opened.run.claim is None:
            add_what_still_bills(error, opened, opened.run)
        raise error from None
    run, claim = observed.run, opened.state.claim
    if run.claim is None and observed.step != NextStep.DONE:
        add_what_still_bills(error, opened, run)
    if observed.step == NextStep.DONE and run.closed and not (run.claim or run.keep) and claim and opened.is_in_state:
        # It was cancelled while its machine was being rented.
        gate_of(context, opened.state.stack).release_after_run(run.replace(claim=claim), None)
    if observed.step == NextStep.DONE and run.keep and not (observed.seen.finished or run.any_attempt_started):
        # Its machine has expired, which the error says.
        record_end(opened, run)
        raise error
    if observed.step != NextStep.START:
        if observed.step == NextStep.HOLD or (observed.step == NextStep.RECOVER and run.attempt <= attempt):
            raise error
        return
    # With no machine there is nothing to clear. A machine that cannot be asked may have started after all.
    if observed.machine_state != "running" or observed.lookup_error or run.claim is None:
        raise error
    cause = error.cause.strip()
    failed = run.replace(start_error=cause[-500:])
    if run.keep or run.claim_was_used:
        with suppress(GpuladderError):
            opened.decide(failed)
        raise error
    opened.close()
    outcome = gate_of(context, opened.state.stack).release_after_run(run, None)
    if (run.attempt > 1 or isinstance(error, MachineError)) and run.attempt <= run.recoveries:
        context.reporter.warn(f"{cause} Its machine has been deleted.")
        return
    unused = {"claim": None, "presence": None, "retired": (*run.retired, run.claim.machine.id)}
    failed = failed.replace(**unused, **({} if run.any_attempt_started else {"life_start": None, "expires": None}))
    try:
        opened.decide(failed)
    except CloudError:
        # `results` may be what has failed.
        context.stores.local.copy(failed)
    with suppress(GpuladderError):
        _up(context, run.stack, Instructions(run_action="tidy", run_history=failed))
    # A machine that an earlier attempt has lost stays where it cannot pass the gate.
    deleted = "has been deleted" if outcome.action == "guarded" else "has been deleted, and nothing bills"
    raise reported_class(error)(
        f"{cause}\n{run.claim.name} {deleted}. To look into such a failure, pass --keep."
        + (f"\n{outcome.detail}" if outcome.action == "guarded" else ""),
        machine=run.claim.name,
        still_bills=outcome.action == "guarded",
    )
