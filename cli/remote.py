"""Reaching a stack's machine from the command line, at the address that its cloud gives now."""

from collections.abc import Mapping

from cli.state import StackState
from components.scripts import step_script
from ladder.errors import CouldNotAskError, GuardError, MachineError
from ladder.power import describe_running
from ladder.records import Address
from providers.lanes import Lanes
from providers.login import reach
from providers.ssh import Result, run_script

LOGIN_SECONDS = 30
GUARD_SECONDS = 600


def lacks_machine(state: StackState, lanes: Lanes) -> bool:
    return state.claim is None or lanes(state.claim.site).describe(state.claim.machine) is None


def log_in(state: StackState, lanes: Lanes) -> Address:
    claim = state.claimed()
    live = describe_running(lanes(claim.site), claim)
    address = reach(lanes, claim, live, state.presence, state.private_key, LOGIN_SECONDS).address
    assert address is not None
    return address


def run_step(state: StackState, address: Address, step: str, values: Mapping[str, object], seconds: float) -> Result:
    script = step_script(step, values, seconds, f"The {step} failed.")
    return run_script(address, state.private_key, script, seconds + 30)


def check_guard(state: StackState, lanes: Lanes) -> None:
    """For a machine that exists. A guard that cannot run has not passed."""
    if not state.guard:
        return
    try:
        result = run_step(state, log_in(state, lanes), "guard", {"command": state.guard}, GUARD_SECONDS)
    except (MachineError, CouldNotAskError) as error:
        raise GuardError(f"The guard cannot run: {error}") from None
    if result.status:
        raise GuardError(result.output.strip()[-2000:])
