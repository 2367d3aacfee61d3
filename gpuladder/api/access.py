"""Gets a user onto their machine: through a Host, or through their own `ssh`."""

import shlex
from collections.abc import Sequence
from functools import partial

from gpuladder.api.context import Context
from gpuladder.api.machine_access import HOME_SECONDS, log_in_for_work
from gpuladder.core.errors import GpuladderError
from gpuladder.core.existing_machine import check_owner
from gpuladder.core.names import StackName
from gpuladder.core.records import Address
from gpuladder.engine.state import StackState
from gpuladder.engine.step_values import credentials_values, masks_of, tools_values
from gpuladder.local import ssh_config
from gpuladder.local.payload import read_payload
from gpuladder.remote.host import Host
from gpuladder.remote.openssh import find_ssh
from gpuladder.remote.steps import step_script


def connect(context: Context, name: StackName) -> Host:
    state, address = _log_in(context, name)
    return Host(address, state.private_key)


def ssh_command(context: Context, name: StackName, command: Sequence[str]) -> list[str]:
    state, address = _log_in(context, name)
    ssh_config.remember(state.claimed(), address, state.private_key)
    # One word is a shell line, as for ssh itself. Several are a command and its arguments, kept as they are.
    remote = command if len(command) <= 1 else [shlex.join(command)]
    return [*ssh_config.ssh_command(state.claimed()), "--", *remote]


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
        settings = project.settings(state.stack)
        payload = read_payload(settings, project.folder)
    except GpuladderError as error:
        context.clock.warn(f"this session has no .env: {error}")
        return []
    steps = {
        "tools": tools_values(state.claimed(), settings, payload),
        "credentials": credentials_values(settings, payload),
    }
    masks = masks_of(payload)
    scripts = [
        step_script(step, values, HOME_SECONDS, f"The step {step} failed.", masks) for step, values in steps.items()
    ]
    return scripts if settings.bootstrap else []
