"""Finding and deleting machines, always by token. A name is never proof."""

from collections.abc import Callable, Iterable

from gpuladder.core.clock import Clock, poll
from gpuladder.core.errors import CloudError, CouldNotAskError, GpuladderError, MachineError
from gpuladder.core.lane import Lane
from gpuladder.core.records import Machine, Site

DELETE_SECONDS = 600
LONGEST_CREATE_SECONDS = 1800
_ASKS = 4
_ASK_AGAIN_SECONDS = 30


def listing_deadline(asked: float, now: float, settle_seconds: float) -> float:
    """When an earlier run's unanswered create must have shown. It may have been sent long after it was noted."""
    return min(now, asked + LONGEST_CREATE_SECONDS) + settle_seconds


def find_when_listed(lane: Lane, token: str, clock: Clock, until: float = 0) -> list[Machine]:
    """A new machine can take a while to be listed, so an empty answer counts only from `until` on."""
    for _ in poll(clock, "a machine whose create went unanswered", until - clock.now()):
        if found := lane.find(token):
            return found
    return []


def release(lane: Lane, machine: Machine, token: str, clock: Clock) -> None:
    """The one function that deletes a machine. It returns once the site confirms that it is gone."""
    asks, ask_at = 0, 0.0
    for waited in poll(clock, f"{machine.name} to be deleted", DELETE_SECONDS):
        live = lane.describe(machine)
        if live is None:
            return
        if not token or live.token != token:
            raise MachineError(
                f"{live.label} does not carry this stack's token, so it was not deleted and may still bill. "
                "If it is yours, delete it in the cloud's console and run this again."
            )
        if waited >= ask_at:
            asks += 1
            try:
                lane.delete(live)
            except CouldNotAskError as error:
                if asks >= _ASKS:
                    raise CouldNotAskError(f"{live.label} was not deleted and may still bill: {error}") from None
                continue
            ask_at = waited + _ASK_AGAIN_SECONDS
            if lane.describe(machine) is None:
                return
    raise CloudError(f"{machine.label} still exists {DELETE_SECONDS} s after its deletion, and may still bill.")


def delete_on_all_sites(
    sites: Iterable[Site],
    open_lane: Callable[[Site], Lane],
    token: str,
    clock: Clock,
    until: dict[str, float],
) -> dict[str, GpuladderError]:
    """Deletes everything with the token. A site that fails spares no other; its error is returned."""
    failures = {}
    for site in sites:
        try:
            lane = open_lane(site)
            for machine in find_when_listed(lane, token, clock, until.get(site.key, 0)):
                clock.say(f"deleting {machine.label} on {site.key}")
                release(lane, machine, token, clock)
            lane.delete_leftovers(token)
        except GpuladderError as error:
            failures[site.key] = error
    return failures
