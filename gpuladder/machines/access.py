"""Gets a user onto their machine: through a Host, or through their own `ssh`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from gpuladder.config.settings_file import stack_path
from gpuladder.core.errors import GpuladderError
from gpuladder.core.existing_machine import check_owner
from gpuladder.core.names import StackName
from gpuladder.core.node_choice import require_node
from gpuladder.core.records import Address
from gpuladder.core.reports import Synced
from gpuladder.core.tables import expiry_notice
from gpuladder.engine.state import StackState
from gpuladder.lanes.trust import payload_for
from gpuladder.local import ssh_config
from gpuladder.local.payload import read_payload
from gpuladder.local.shortcuts import NEAR_EXPIRY_SECONDS, Shortcut, find_shortcut, leave_shortcut
from gpuladder.machines.context import Context
from gpuladder.machines.logins import HOME_SECONDS, log_in_for_work
from gpuladder.machines.quick import ssh_by, sync_by
from gpuladder.machines.step_values import credentials_values, masks_of, tools_values
from gpuladder.remote.host import Host
from gpuladder.remote.openssh import find_ssh
from gpuladder.remote.session import forwarding, remote_line, run_session
from gpuladder.remote.steps import step_script


def connect(context: Context, name: StackName, node: int | None = None) -> Host:
    return connect_to(context, _chosen(own_state(context, name), node))


def connect_to(context: Context, state: StackState) -> Host:
    """For a group, to its head."""
    return Host(_log_in(context, state), state.private_key)


def ssh_command(context: Context, name: StackName, command: Sequence[str], node: int | None = None) -> list[str]:
    return [*_fresh_shortcut(context, own_state(context, name), node).ssh, "--", *remote_line(command)]


def ssh(
    context: Context,
    name: StackName,
    command: Sequence[str],
    forwards: Sequence[str],
    terminal: bool,
    node: int | None = None,
) -> int:
    options = [*forwarding(forwards), *["-tt"] * terminal]
    status = None if node else ssh_by(find_shortcut(context.project.folder, name.stack), command, options)
    if status is None:
        way = _fresh_shortcut(context, own_state(context, name), node)
        status = run_session(way.ssh, command, options, is_first_try=False)
    assert status is not None
    return status


def sync(context: Context, name: StackName, code: Path, force: bool) -> Synced:
    context.started(f"syncing to {name.machine}")
    changes, nodes = sync_by(find_shortcut(context.project.folder, name.stack), code, force), 1
    if changes is None:
        state = own_state(context, name)
        if (nodes := state.claimed().machine.node_count) > 1:
            from gpuladder.machines.group_sync import sync_group

            changes = sync_group(partial(_fresh_shortcut, context, state), nodes, code, force)
        else:
            changes = sync_by(_fresh_shortcut(context, state), code, force, is_first_try=False)
    assert changes is not None
    return Synced(name=name.machine, written=changes.written, deleted=changes.deleted, nodes=nodes)


def leave_shortcut_to(context: Context, state: StackState) -> Shortcut:
    claim, name, folder = state.claimed(), state.name, context.project.folder
    shortcut = Shortcut(ssh_config.ssh_command(claim), name.short, state.expires or 0, claim.machine.node_count)
    leave_shortcut(folder, {name.stack, name.short, claim.name}, stack_path(folder, name.stack), shortcut)
    return shortcut


def own_state(context: Context, name: StackName) -> StackState:
    """With its secrets. It raises unless the stack has a machine, and is the user's."""
    find_ssh()
    state = context.backend.existing(name)
    state.claimed()
    assert state.lease is not None
    check_owner(state.lease, context.project.owner(name.stack))
    return state


def _chosen(state: StackState, node: int | None) -> StackState:
    require_node(node, state.claimed().machine.node_count, state.claimed().name)
    return state.of_node(node) if node else state


def _fresh_shortcut(context: Context, whole: StackState, node: int | None = None) -> Shortcut:
    """Only the head's is left for the next command, since a stack's name alone means its head."""
    state = _chosen(whole, node)
    ssh_config.remember(state.claimed(), _log_in(context, state), state.private_key)
    if node:
        return Shortcut(ssh_config.ssh_command(state.claimed()), whole.name.short, whole.expires or 0)
    left = (state.expires or 0) - context.lanes(state.claimed().site).now()
    if left <= NEAR_EXPIRY_SECONDS:
        context.reporter.warn(expiry_notice(state.name.machine, state.stack, left))
    return leave_shortcut_to(context, state)


def _log_in(context: Context, state: StackState) -> Address:
    head = state.of_node(0) if state.claimed().machine.members else state
    return log_in_for_work(head, context.lanes, partial(_home_scripts, context, head))


def _home_scripts(context: Context, state: StackState) -> list[str]:
    """The steps that put the tools and the .env in the home."""
    project = context.project
    try:
        settings = context.settings_of(state)
        payload = payload_for(state.claimed(), settings, read_payload(settings, project.folder))
    except GpuladderError as error:
        context.reporter.warn(f"this session has no .env: {error}")
        return []
    steps = {
        "tools": tools_values(state.claimed(), settings, payload),
        "credentials": credentials_values(settings, payload, state.claimed().name),
    }
    masks = masks_of(payload)
    scripts = [
        step_script(step, values, HOME_SECONDS, f"The step {step} failed.", masks) for step, values in steps.items()
    ]
    return scripts if settings.bootstrap else []
