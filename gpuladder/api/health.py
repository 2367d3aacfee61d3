"""`gpuladder health`."""

from gpuladder.api.machine_access import log_in, run_step
from gpuladder.api.probes import probe_each
from gpuladder.cli.output import Output
from gpuladder.core.names import StackName
from gpuladder.engine.backend import Backend
from gpuladder.engine.state import StackState
from gpuladder.lanes.opened import Lanes
from gpuladder.local.payload import read_payload
from gpuladder.remote.steps import preflight_values

# A machine that was given no .env has an empty one.
_LOOK_FOR_ENV = "[[ ! -e .env ]] || echo gpuladder-env exists; [[ ! -s .env ]] || echo gpuladder-env has-values"


def health(name: StackName | None, out: Output) -> None:
    probe_each(name, _health, out)


def _health(backend: Backend, state: StackState, lanes: Lanes) -> tuple[bool, str]:
    """Preflight's own checks, without the user's command."""
    address = log_in(state, lanes)
    if not state.ready:
        return False, f"SSH works, but bootstrap has not finished. Run `gpuladder bootstrap {state.name.short}`."
    settings = backend.project.settings(state.stack)
    values = preflight_values(state.claimed(), settings) | {"command": _LOOK_FOR_ENV}
    result = run_step(state, address, "preflight", values, 120)
    if result.status:
        return False, " ".join(result.output.split())
    if (state.expires or 0) <= lanes(state.claimed().site).now():
        return False, f"it has expired. Run `gpuladder extend {state.name.short}`."
    if "gpuladder-env has-values" in result.output:
        return True, "SSH, GPUs, disk, .env and watchdog"
    if "gpuladder-env exists" not in result.output or read_payload(settings, backend.project.folder).env:
        return False, f"its checkout has no .env. Run `gpuladder bootstrap {state.name.short}`."
    return True, "SSH, GPUs, disk and watchdog; it was given no .env"
