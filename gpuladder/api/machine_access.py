"""Reaching a stack's machine from the command line, at the address that its cloud gives now."""

from collections.abc import Callable, Mapping

from gpuladder.core.errors import CouldNotAskError, GuardError, MachineError
from gpuladder.core.power import describe_running
from gpuladder.core.records import Address, Presence, Terms
from gpuladder.engine.state import StackState
from gpuladder.lanes.opened import Lanes
from gpuladder.remote.login import reach
from gpuladder.remote.openssh import Result, run_script
from gpuladder.remote.steps import step_script

LOGIN_SECONDS = 30
# The steps whose work lies in the home, which a pod loses whenever it restarts.
HOME_STEPS = ("tools", "credentials")
HOME_SECONDS = 300


def lacks_machine(state: StackState, lanes: Lanes) -> bool:
    return state.claim is None or lanes(state.claim.site).describe(state.claim.machine) is None


def log_in(state: StackState, lanes: Lanes) -> Address:
    return _address(_presence(state, lanes))


def log_in_for_work(state: StackState, lanes: Lanes, scripts: Callable[[], list[str]] = list) -> Address:
    """As `log_in`, but a machine that has restarted behind our back first gets its tools and .env again.

    They come from the state. `scripts` gives those steps afresh, for a machine that was stopped with none there."""
    presence = _presence(state, lanes)
    address, saved = _address(presence), [state.passed[step] for step in HOME_STEPS if step in state.passed]
    known = saved[0].boot if saved else state.presence.boot if state.presence else presence.boot
    if known == presence.boot or run_script(address, state.private_key, "test -e ~/.gpuladder/exports").status == 0:
        return address
    say = lanes.clock.say
    for script in [step.stdin for step in saved] or scripts():
        if (result := run_script(address, state.private_key, script, HOME_SECONDS)).status:
            say(f"warning: {result.output.strip()[-500:]}")
    say(f"{state.name.machine} has restarted. `gpuladder resume {state.name.short}` runs its whole bootstrap again.")
    return address


def run_step(state: StackState, address: Address, step: str, values: Mapping[str, object], seconds: float) -> Result:
    script = step_script(step, values, seconds, f"The {step} failed.")
    return run_script(address, state.private_key, script, seconds + 30)


def run_guard(state: StackState, command: str, lanes: Lanes) -> None:
    """For a machine that exists. A guard that cannot run has not passed."""
    seconds = state.terms.guard_seconds if state.terms else Terms.model_fields["guard_seconds"].default
    try:
        result = run_step(state, log_in_for_work(state, lanes), "guard", {"command": command}, seconds)
    except (MachineError, CouldNotAskError) as error:
        raise GuardError(f"The guard cannot run: {error}") from None
    if result.status:
        raise GuardError(result.output.strip()[-2000:])


def _presence(state: StackState, lanes: Lanes) -> Presence:
    claim = state.claimed()
    live = describe_running(lanes(claim.site), claim)
    return reach(lanes, claim, live, state.presence, state.private_key, LOGIN_SECONDS)


def _address(presence: Presence) -> Address:
    assert presence.address is not None
    return presence.address
