"""The operations that change a machine. Each is `pulumi up` with one thing set."""

import os

from gpuladder.config.instructions import instructions_in
from gpuladder.core import power
from gpuladder.core.durations import days_in
from gpuladder.core.errors import BootstrapError, GpuladderError, MachineError, SettingsError
from gpuladder.core.expiry import rfc3339
from gpuladder.core.machine_info import MachineInfo
from gpuladder.core.names import StackName
from gpuladder.core.records import Machine
from gpuladder.core.reports import MachineState, State
from gpuladder.core.terms import HeldBootstrap, HeldTerms, extension
from gpuladder.engine.state import StackState
from gpuladder.local.payload import read_payload
from gpuladder.machines.context import Context
from gpuladder.machines.flags import with_origins
from gpuladder.machines.gated_stack import gate_of
from gpuladder.machines.logins import lacks_machine
from gpuladder.machines.owned_stack import OwnedStack, SettingChanges

WAIT_FOR_CAPACITY_MINUTES = 45


def provision(
    context: Context, name: StackName, changes: SettingChanges, wait: bool = False, adopt: str | None = None
) -> MachineInfo:
    context.backend.expect_an_operation()
    stack = OwnedStack(context, name, create=True)
    asked: dict[str, object] = {"wait_minutes": WAIT_FOR_CAPACITY_MINUTES if wait else None, "run_action": "provision"}
    if adopt:
        _make_room_to_adopt(stack, adopt.strip())
        asked |= {"adopt": adopt.strip(), "keep_machine": True}
    own = context.project.own(name.stack)
    changes = with_origins(changes, own, lambda: lacks_machine(stack.state, context.lanes), context.reporter)
    machine = stack.up(changes, instructions_in(os.environ).model_copy(update=asked))
    if not machine.ssh:
        stopped = MachineError(f"{name.machine} is stopped, with its disk. `gpuladder resume {name.short}` starts it.")
        raise stopped.with_result(machine)
    stack.say_price_if_kept()
    return machine


def bootstrap(context: Context, name: StackName) -> MachineInfo:
    stack = OwnedStack(context, name)
    stack.require_running()
    return stack.up_without_renting({"bootstrap": None}, replace=stack.state.urns_of())


def push_keys(context: Context, name: StackName) -> None:
    stack = OwnedStack(context, name)
    stack.require_running()
    if not context.project.settings(name.stack).bootstrap:
        raise MachineError(f"{name.machine} was never bootstrapped. Run `gpuladder bootstrap {name.short}`.")
    stack.up_without_renting(replace=stack.state.urns_of("credentials"))


def resume(context: Context, name: StackName) -> MachineInfo:
    return OwnedStack(context, name).up_without_renting(stopped=False)


def whole_life(ttl_days: float | None, ttl: str | None) -> float | None:
    if ttl is not None and ttl_days is not None:
        raise SettingsError("Give --ttl or --ttl-days, not both.")
    return ttl_days if ttl is None else days_in(ttl)


def extend(context: Context, name: StackName, days: float | None, ttl_days: float | None) -> MachineInfo:
    stack = OwnedStack(context, name)
    state, claim = stack.state, stack.state.claimed()
    lane = context.lanes(claim.site)
    # A failed machine can be neither reached nor stopped, and `resume` would refuse it once it has expired.
    failed = (live := power.describe_ours(lane, claim)).status == "failed"
    ttl, expires = extension(claim, state.expires or 0, lane.now(), days, ttl_days)
    if failed:
        context.reporter.say(f"{name.machine} has failed, so it is restarted to be given its new expiry.")
    # A guard that is set but not applied is applied now. One that the state holds is never changed here.
    guard = state.guard or next(iter(context.project.guards(name.stack)), "")
    held = HeldTerms(expires=expires, guard=guard, bootstrap=_bootstrap_while_extending(context, state, live))
    try:
        return stack.up_without_renting({"ttlDays": ttl}, stopped=False if failed else None, held=held)
    except BootstrapError as error:
        saved = rfc3339(context.backend.plain_state(state.stack).expires or 0)
        raise BootstrapError(f"{error}\n{name.machine} now expires at {saved}.") from None


def refresh(context: Context, name: StackName) -> MachineState:
    """`pulumi refresh` brings the resources up to date, but not the stack's outputs, so those are corrected after."""
    stack = OwnedStack(context, name)
    runner = stack.runner()

    def corrections() -> dict[str, object]:
        state = context.backend.plain_state(stack.state.stack)
        reachable = state.presence and state.presence.address
        return ({} if state.ready else {"ready": False}) | ({} if reachable else {"ssh": "", "host": "", "port": 0})

    context.started(name.machine)
    runner.refresh()
    if corrections():
        runner.correct_outputs(corrections)
    state = context.backend.plain_state(stack.state.stack)
    status: State = state.presence.machine.status if state.presence else "unknown" if state.claim else "gone"
    return MachineState(name=name.machine, state=status, ready=state.ready)


def _make_room_to_adopt(stack: OwnedStack, machine_id: str) -> None:
    """Destroys a lease that has no machine, since only a new lease can take over a machine's token."""
    lease = stack.state.lease
    if lease is None or lease.adopted == machine_id:
        return
    machines, lookup_error = gate_of(stack.context, stack.state.stack).machines(stack.state)
    if lookup_error:
        raise lookup_error
    if machines:
        raise SettingsError(f"{lease.stack} has {machines[0].machine.label} already, so it adopts nothing.")
    stack.runner().destroy(stack.state.fingerprint)
    stack.state = StackState(stack.state.stack)


def _bootstrap_while_extending(context: Context, state: StackState, live: Machine) -> HeldBootstrap:
    """An extension never fails for want of a .env. But steps that must run anew, as after a restart, need one."""
    if live.status == "running" and state.presence and state.presence.same_boot(live) and "credentials" in state.steps:
        return "as saved"
    if not live.active:
        return "none"
    try:
        read_payload(context.settings_of(state), context.project.folder)
    except GpuladderError as error:
        context.reporter.warn(f"{state.name.machine} is extended without its bootstrap: {error}")
        return "none"
    return "as set"
