"""Stops and resumes a machine, and polls its cloud until that has happened."""

from collections.abc import Callable

from gpuladder.core.burn import Cap
from gpuladder.core.caller import Caller, poll
from gpuladder.core.errors import CouldNotAskError, GoneError, MachineError, NoComputeAvailableError, TryElsewhereError
from gpuladder.core.lane import Lane
from gpuladder.core.names import advice_about
from gpuladder.core.records import Claim, Found, Machine

POWER_SECONDS = 600
_MAX_REQUESTS = 4


def gone(claim: Claim | Found) -> GoneError:
    return GoneError(
        f"{claim.machine.label} is gone, and no longer bills.",
        machine=claim.machine.name,
        still_bills=False,
        advice=advice_about(claim.marker.stack, " {up} claims a new machine."),
    )


def describe_ours(lane: Lane, claim: Claim | Found) -> Machine:
    live = lane.describe(claim.machine)
    if live is None:
        raise gone(claim)
    if live.token != claim.marker.token:
        raise MachineError(f"{live.label} no longer carries this stack's token, so it is left alone.")
    return live


def describe_running(lane: Lane, claim: Claim) -> Machine:
    live = describe_ours(lane, claim)
    if live.status == "failed":
        raise MachineError(
            f"{live.name} has failed, and still bills. `gpuladder resume {claim.marker.stack}` restarts it."
        )
    if not live.active:
        raise MachineError(f"{live.name} is {live.status}. `gpuladder resume {claim.marker.stack}` starts it.")
    return live


def stop(lane: Lane, claim: Claim | Found, caller: Caller, *, may_wait: bool = False) -> Machine:
    """A stopped machine that is waiting would start unasked, so it is asked to stop too, unless `may_wait`."""

    def would_start(machine: Machine) -> bool:
        return bool(machine.waiting) and not may_wait

    asked: list[Machine] = []

    def ask(machine: Machine) -> None:
        lane.stop(machine)
        asked.append(machine)

    stopped = _change_power(
        lane,
        claim,
        caller,
        "stop",
        lambda m: m.status == "stopped" and not would_start(m),
        lambda m: m.active or would_start(m),
        ask,
    )
    if stopped.host_ends and not (asked or may_wait):
        # On a market, a start may be queued without the machine showing it.
        lane.stop(stopped)
    return stopped


def resume(lane: Lane, claim: Claim, cap: Cap, caller: Caller) -> Machine:
    try:
        live = _change_power(
            lane,
            claim,
            caller,
            "resume",
            lambda m: m.active and not m.needs_starting,
            lambda m: m.needs_starting,
            lambda m: lane.resume(m, claim, cap),
        )
        if live.gpu_count < claim.rung.gpu_count:
            stop(lane, claim, caller)
            raise TryElsewhereError("no-capacity", "its host has no free GPU")
    except TryElsewhereError as refusal:
        raise NoComputeAvailableError(
            f"{claim.machine.name} cannot resume now: {str(refusal).rstrip('.')}. It stays stopped with its disk, "
            "and nothing else was rented. Try again later."
        ) from None
    return live


def start_without_gpus(lane: Lane, claim: Claim, caller: Caller) -> Machine | None:
    """None, with nothing started, where the lane cannot do that."""
    try:
        if not lane.start_without_gpus(describe_ours(lane, claim)):
            return None
    except TryElsewhereError:
        return None
    return _change_power(lane, claim, caller, "start", lambda m: m.active, lambda _: False, lambda _: None)


def _change_power(
    lane: Lane,
    claim: Claim | Found,
    caller: Caller,
    verb: str,
    is_done: Callable[[Machine], bool],
    needs_request: Callable[[Machine], bool],
    request: Callable[[Machine], None],
) -> Machine:
    requests, answered = 0, False
    for _ in poll(caller, f"{claim.machine.name} to {verb}", POWER_SECONDS):
        live = describe_ours(lane, claim)
        if is_done(live):
            return live
        if not answered and needs_request(live):
            requests += 1
            try:
                request(live)
                answered = True
            except CouldNotAskError:
                if requests >= _MAX_REQUESTS:
                    raise
    raise MachineError(f"{claim.machine.label} did not {verb} in {POWER_SECONDS} s, and may be billing.")
