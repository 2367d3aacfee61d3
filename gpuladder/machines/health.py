"""Checks that a machine is fit for work: SSH, preflight's own checks, its expiry and its .env."""

from functools import partial

from gpuladder.core.names import StackName
from gpuladder.core.reports import MachineChecks
from gpuladder.engine.state import StackState
from gpuladder.lanes.trust import payload_for
from gpuladder.local.payload import read_payload
from gpuladder.machines.context import Context
from gpuladder.machines.logins import log_in, read_remote_env, run_step
from gpuladder.machines.probes import on_every_node, probe_each
from gpuladder.machines.step_values import preflight_values
from gpuladder.remote.host import Host


def health(context: Context, name: StackName | None) -> MachineChecks:
    return probe_each(context, name, lambda worker, state: on_every_node(state, partial(_check, worker)))


def _check(context: Context, state: StackState) -> tuple[bool, str]:
    address, claim = log_in(state, context.lanes), state.claimed()
    if not state.ready:
        return False, f"SSH works, but bootstrap has not finished. Run `gpuladder bootstrap {state.name.short}`."
    settings = context.settings_of(state)
    with Host(address, state.private_key) as host:
        # Without the user's own `preflight` and frameworks, which may be slow, change things or disturb a job.
        result = run_step(
            host, "preflight", preflight_values(claim, settings) | {"command": None, "ask_for_gpu": None}, 120
        )
        env = read_remote_env(host)
    if result.status:
        return False, " ".join(result.output.split())
    if (state.expires or 0) <= context.lanes(claim.site).now():
        return False, f"it has expired. Run `gpuladder extend {state.name.short}`."
    if env:
        return True, "SSH, GPUs, disk, .env and watchdog"
    # A machine that was given no .env has an empty one.
    if env is None or payload_for(claim, settings, read_payload(settings, context.project.folder)).env:
        return False, f"its checkout has no .env. Run `gpuladder bootstrap {state.name.short}`."
    return True, "SSH, GPUs, disk and watchdog; it was given no .env"
