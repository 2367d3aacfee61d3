"""`stop` and `terminate`. They need the state's token and the cloud's key, and nothing else."""

import getpass
import os
from contextlib import nullcontext, suppress

from gpuladder.core import power
from gpuladder.core.duplicates import duplicates_on, refuse_duplicates
from gpuladder.core.errors import GpuladderError, GuardError
from gpuladder.core.existing_machine import check_owner
from gpuladder.core.expiry import utc
from gpuladder.core.names import StackName
from gpuladder.core.records import Site
from gpuladder.core.reports import MachineState
from gpuladder.core.still_billing import disk_bill
from gpuladder.core.tables import dollars
from gpuladder.engine.state import StackState
from gpuladder.lanes.ladder import sites_of
from gpuladder.lanes.settings import Settings
from gpuladder.local import ssh_config
from gpuladder.machines.consent import Confirm, require_consent
from gpuladder.machines.context import Context
from gpuladder.machines.gated_stack import GatedStack, gate_of
from gpuladder.machines.owned_stack import OwnedStack


def stop(context: Context, name: StackName) -> MachineState:
    """The cloud is asked first. Pulumi is told afterwards, if it can run."""
    state = _own_state(context, name)
    name = state.name if state.claim else name
    machines, lookup_error = gate_of(context, state.stack).machines(state)
    context.started(f"stopping {name.machine}")
    for found in machines:
        is_claimed = state.had_login and state.claimed().machine.id == found.machine.id
        saver = GatedStack(context, state.stack).work_saver(state, found) if is_claimed else None
        with saver.before_a_stop(found.machine) if saver else nullcontext():
            power.stop(context.lanes(found.site), found, context.caller)
        ssh_config.forget(found.marker.token)
        if host_ends := found.machine.host_ends:
            bill = disk_bill(found.machine.disk_cost_per_hour, host_ends)
            context.reporter.warn(f"{found.machine.name} is stopped, and {bill}.")
    if lookup_error:
        raise lookup_error
    if not machines:
        raise power.gone(state.claimed())
    try:
        OwnedStack(context, name).up_without_renting(stopped=True)
    except (GpuladderError, OSError) as error:
        context.reporter.warn(f"the stack's outputs are out of date: {error}")
    return MachineState(name=name.machine, state="stopped", expires_at=utc(state.expiry_of(machines[0].machine) or 0))


def terminate(
    context: Context, name: StackName, skip_guard: bool, ignore_lock: bool, confirm: Confirm | None = None
) -> MachineState:
    state = _own_state(context, name)
    name = state.name if state.claim else name
    require_consent(confirm, f"Delete {name.machine} and everything on its disk?")
    context.started(f"ending {name.machine}")
    if state.run:
        context.runs.remember(context, state)
    context.backend.expect_an_operation()
    try:
        gate_of(context, state.stack).terminate(skip_guard=skip_guard, ignore_lock=ignore_lock)
    except GuardError as error:
        price = f", at {dollars(state.claim.cost_per_hour)} an hour while it runs" if state.claim else ""
        raise GuardError(
            f"{error}\n{name.machine} is untouched and still bills{price}. Save the work, or pass --skip-guard.",
            machine=name.machine,
            still_bills=True,
        ) from None
    return MachineState(name=name.machine, state="gone")


def _refuse_if_state_is_lost(context: Context, name: StackName) -> None:
    """A stack that knows of no machine is no proof that its owner has none."""
    settings = Settings(owner=getpass.getuser())
    sites: tuple[Site, ...] = ()
    # As much of the settings as can be read: the team's, and then the stack's over them.
    with suppress(GpuladderError):
        settings = context.project.settings()
        settings = context.project.settings(name.stack)
    with suppress(GpuladderError):
        sites = sites_of(settings, os.environ)
    context.lanes.dial(sites)
    for site in sites:
        try:
            duplicates = duplicates_on(context.lanes(site), name.stack, settings.owner)
        except GpuladderError as error:
            context.reporter.warn(f"could not look for {name.machine} on {site.key}: {error}")
            continue
        refuse_duplicates(duplicates)


def _own_state(context: Context, name: StackName) -> StackState:
    """Another owner's stack is refused, unless it is the settings that would tell, and they cannot be read."""
    backend = context.backend
    listed = backend.find(name.stack)
    if not (listed and ((state := backend.plain_state(listed)).lease or state.run)):
        _refuse_if_state_is_lost(context, name)
        state = backend.plain_state(backend.listed_as(name))
    if state.lease:
        try:
            owner = context.project.owner(name.stack)
        except GpuladderError as error:
            if (owner := state.lease.owner) != getpass.getuser():
                context.reporter.warn(
                    f"{name.machine} belongs to {owner!r}, and the settings that would say whether that is you "
                    f"cannot be read: {error}"
                )
        check_owner(state.lease, owner)
    return state
