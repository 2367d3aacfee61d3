"""`gpuladder health`."""

from cli.backend import Backend
from cli.output import Output
from cli.probes import probe_each
from cli.remote import log_in, run_step
from cli.state import StackState
from components.scripts import preflight_values
from ladder.names import StackName
from providers.lanes import Lanes


def health(name: StackName | None, out: Output) -> None:
    probe_each(name, _health, out)


def _health(backend: Backend, state: StackState, lanes: Lanes) -> tuple[bool, str]:
    """Preflight's own checks, without the user's command."""
    address = log_in(state, lanes)
    if not state.ready:
        return False, f"SSH works, but bootstrap has not finished. Run `gpuladder bootstrap {state.name.short}`."
    values = preflight_values(state.claimed(), backend.project.settings(state.stack)) | {"command": None}
    result = run_step(state, address, "preflight", values, 120)
    if result.status:
        return False, " ".join(result.output.split())
    if (state.expires or 0) <= lanes.clock.now():
        return False, f"it has expired. Run `gpuladder extend {state.name.short}`."
    return True, "SSH, GPUs, disk, .env and watchdog"
