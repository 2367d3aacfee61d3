"""`stop` and `terminate`. They need the state's token and the cloud's key, and nothing else."""

import getpass
import os
from contextlib import suppress

from gpuladder.api.gated_stack import gate_of
from gpuladder.api.lifecycle import Handle
from gpuladder.cli.output import Output
from gpuladder.config.settings import Settings
from gpuladder.core import power
from gpuladder.core.duplicates import refuse_twins, twins_on
from gpuladder.core.errors import GpuladderError, GuardError
from gpuladder.core.existing_machine import check_holder
from gpuladder.core.expiry import rfc3339
from gpuladder.core.names import StackName
from gpuladder.core.records import Site
from gpuladder.engine.backend import Backend
from gpuladder.engine.project import find_project
from gpuladder.engine.state import StackState
from gpuladder.lanes.ladder import sites_of
from gpuladder.lanes.opened import Lanes
from gpuladder.local import ssh_config


def stop(name: StackName, out: Output) -> None:
    """The cloud is asked first. Pulumi is told afterwards, if it can run."""
    backend, lanes = Backend(find_project()), Lanes(out)
    state = _own_state(backend, name, out)
    machines, unasked = gate_of(backend, state.stack, lanes, out.say).machines(state)
    with out.working(f"stopping {name.machine}"):
        for found in machines:
            power.stop(lanes(found.site), found, out)
            ssh_config.forget(found.marker.token)
    if unasked:
        raise unasked
    if not machines:
        raise power.gone(state.claimed())
    try:
        Handle(name, out).keep_up(stopped="true")
    except (GpuladderError, OSError) as error:
        out.say(f"warning: the stack's outputs are out of date: {error}")
    expires = rfc3339(state.expiry_of(machines[0].machine) or 0)
    out.report(
        {"name": name.machine, "state": "stopped", "expiresAt": expires},
        f"{name.machine} is stopped. Its disk is kept, and billed, until it expires at {expires}.",
    )


def terminate(name: StackName, yes: bool, skip_guard: bool, ignore_lock: bool, out: Output) -> None:
    backend = Backend(find_project())
    stack = _own_state(backend, name, out).stack
    out.confirm(f"Delete {name.machine} and everything on its disk?", yes)
    try:
        with out.working(f"ending {name.machine}"):
            gate_of(backend, stack, Lanes(out), out.say).terminate(skip_guard=skip_guard, ignore_lock=ignore_lock)
    except GuardError as error:
        raise GuardError(f"{error}\n{name.machine} is untouched. Save the work, or pass --skip-guard.") from None
    out.report({"name": name.machine, "state": "gone"}, f"{name.machine} is gone. Nothing of it is billing.")


def _refuse_if_state_is_lost(backend: Backend, name: StackName, out: Output) -> None:
    """A stack that knows of no machine is no proof that its owner has none."""
    settings = Settings(owner=getpass.getuser())
    sites: tuple[Site, ...] = ()
    # As much of the settings as can be read: the team's, and then the stack's over them.
    with suppress(GpuladderError):
        settings = backend.project.settings()
        settings = backend.project.settings(name.stack)
    with suppress(GpuladderError):
        sites = sites_of(settings, os.environ)
    lanes = Lanes(out)
    for site in sites:
        try:
            twins = twins_on(lanes(site), name.stack, settings.owner)
        except GpuladderError as error:
            out.say(f"warning: could not look for {name.machine} on {site.key}: {error}")
            continue
        refuse_twins(twins)


def _own_state(backend: Backend, name: StackName, out: Output) -> StackState:
    """Another owner's stack is refused, unless it is the settings that would tell, and they cannot be read."""
    listed = backend.find(name.stack)
    if not (listed and (state := backend.plain_state(listed)).lease):
        _refuse_if_state_is_lost(backend, name, out)
        state = backend.plain_state(backend.listed_as(name))
    if state.lease:
        try:
            owner = backend.project.owner(name.stack)
        except GpuladderError as error:
            if (owner := state.lease.owner) != getpass.getuser():
                out.say(f"warning: {name.machine} belongs to {owner!r}. Whether that is you cannot be told: {error}")
        check_holder(state.lease, owner)
    return state
