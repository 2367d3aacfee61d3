"""Gets a user onto their machine: through a Host, or through their own `ssh`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from gpuladder.config.settings_file import stack_path
from gpuladder.core.errors import GpuladderError
from gpuladder.core.existing_machine import check_owner
from gpuladder.core.names import StackName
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


def connect(context: Context, name: StackName) -> Host:
    state, address = _log_in(context, name)
    return Host(address, state.private_key)


def ssh_command(context: Context, name: StackName, command: Sequence[str]) -> list[str]:
    return [*_fresh_shortcut(context, name).ssh, "--", *remote_line(command)]


def ssh(context: Context, name: StackName, command: Sequence[str], forwards: Sequence[str], terminal: bool) -> int:
    options = [*forwarding(forwards), *["-tt"] * terminal]
    status = ssh_by(find_shortcut(context.project.folder, name.stack), command, options)
    if status is None:
        status = run_session(_fresh_shortcut(context, name).ssh, command, options, is_first_try=False)
    assert status is not None
    return status


def sync(context: Context, name: StackName, code: Path, force: bool) -> Synced:
    context.started(f"syncing to {name.machine}")
    changes = sync_by(find_shortcut(context.project.folder, name.stack), code, force)
    changes = changes or sync_by(_fresh_shortcut(context, name), code, force, is_first_try=False)
    assert changes is not None
    return Synced(name=name.machine, written=changes.written, deleted=changes.deleted)


def leave_shortcut_to(context: Context, state: StackState) -> Shortcut:
    claim, name, folder = state.claimed(), state.name, context.project.folder
    shortcut = Shortcut(ssh_config.ssh_command(claim), name.short, state.expires or 0)
    leave_shortcut(folder, {name.stack, name.short, claim.name}, stack_path(folder, name.stack), shortcut)
    return shortcut


def _fresh_shortcut(context: Context, name: StackName) -> Shortcut:
    state, address = _log_in(context, name)
    ssh_config.remember(state.claimed(), address, state.private_key)
    left = (state.expires or 0) - context.lanes(state.claimed().site).now()
    if left <= NEAR_EXPIRY_SECONDS:
        context.reporter.warn(expiry_notice(state.name.machine, state.stack, left))
    return leave_shortcut_to(context, state)


def _log_in(context: Context, name: StackName) -> tuple[StackState, Address]:
    find_ssh()
    state = context.backend.existing(name)
    state.claimed()
    assert state.lease is not None
    check_owner(state.lease, context.project.owner(name.stack))
    return state, log_in_for_work(state, context.lanes, partial(_home_scripts, context, state))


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
