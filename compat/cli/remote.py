"""`cli.remote` of the first release."""

from collections.abc import Mapping

from gpuladder.api import machine_access
from gpuladder.api.machine_access import LOGIN_SECONDS, log_in
from gpuladder.core.records import Address, Terms
from gpuladder.engine.state import StackState
from gpuladder.lanes.opened import Lanes
from gpuladder.remote.host import Host
from gpuladder.remote.openssh import Result

__all__ = ["GUARD_SECONDS", "LOGIN_SECONDS", "check_guard", "log_in", "run_step"]

GUARD_SECONDS = Terms.model_fields["guard_seconds"].default


def run_step(state: StackState, address: Address, step: str, values: Mapping[str, object], seconds: float) -> Result:
    with Host(address, state.private_key) as host:
        return machine_access.run_step(host, step, values, seconds)


def check_guard(state: StackState, lanes: Lanes) -> None:
    if state.guard:
        machine_access.run_guard(state, state.guard, lanes)
