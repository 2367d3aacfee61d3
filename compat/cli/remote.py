"""`cli.remote` of the first release."""

from gpuladder.api.machine_access import LOGIN_SECONDS, log_in, run_guard, run_step
from gpuladder.core.records import Terms
from gpuladder.engine.state import StackState
from gpuladder.lanes.opened import Lanes

__all__ = ["GUARD_SECONDS", "LOGIN_SECONDS", "check_guard", "log_in", "run_step"]
GUARD_SECONDS = Terms.model_fields["guard_seconds"].default


def check_guard(state: StackState, lanes: Lanes) -> None:
    return run_guard(state, state.guard, lanes) if state.guard else None
