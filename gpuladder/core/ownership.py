"""Finds and deletes machines, always by their token. Anybody's machine could have our name."""

from collections.abc import Callable, Collection, Iterable

from gpuladder.core.caller import Caller, poll
from gpuladder.core.errors import CloudError, CouldNotAskError, GpuladderError, MachineError
from gpuladder.core.lane import Lane
from gpuladder.core.records import Machine, Site
from gpuladder.core.regions import answers_of

DELETE_SECONDS = 600
LONGEST_CREATE_SECONDS = 1800
_MAX_REQUESTS = 4
_REPEAT_SECONDS = 30
_UNANSWERED = "a machine whose create went unanswered"


def listing_deadline(asked: float, now: float, settle_seconds: float) -> float:
    """The time by which a machine from an unanswered create must be listed, if it was made.

    `asked` is when the journal recorded the create, which may have been sent much later."""
    return min(now, asked + LONGEST_CREATE_SECONDS) + settle_seconds


def find_when_listed(lane: Lane, token: str, caller: Caller, until: float, known: Collection[str]) -> list[Machine]:
    """A new machine can take a while to be listed, so an empty answer counts only from `until` on.

    Machines whose ids are `known` are left out."""
    for _ in poll(caller, _UNANSWERED, until - caller.clock.now()):
        if found := [machine for machine in lane.find(token) if machine.id not in known]:
            return found
    return []


def release(lane: Lane, machine: Machine, token: str, caller: Caller) -> None:
    """The one function that deletes a machine. It returns once the site confirms that it is gone."""
    requests, request_at = 0, 0.0
    for waited in poll(caller, f"{machine.name} to be deleted", DELETE_SECONDS):
        live = lane.describe(machine)
        if live is None:
            return
        if not token or live.token != token:
            raise MachineError(
                f"{live.label} does not carry this stack's token, so it was not deleted and may still bill. "
                "If it is yours, delete it in the cloud's console and run this again."
            )
        if waited >= request_at:
            requests += 1
            try:
                lane.delete(live)
            except CouldNotAskError as error:
                if requests >= _MAX_REQUESTS:
                    raise CouldNotAskError(f"{live.label} was not deleted and may still bill: {error}") from None
                continue
            request_at = waited + _REPEAT_SECONDS
            if lane.describe(machine) is None:
                return
    raise CloudError(f"{machine.label} still exists {DELETE_SECONDS} s after its deletion, and may still bill.")


def delete_on_all_sites(
    sites: Iterable[Site],
    open_lane: Callable[[Site], Lane],
    token: str,
    caller: Caller,
    until: dict[str, float],
) -> dict[str, GpuladderError]:
    """Deletes everything with the token. If a site fails, the others are still tried. Returns the errors by site."""

    def clear(site: Site) -> None:
        lane = open_lane(site)
        for _ in poll(caller, _UNANSWERED, until.get(site.key, 0) - caller.clock.now()):
            for machine in (found := lane.find(token)):
                caller.reporter.detail(f"deleting {machine.label} on {site.key}")
                release(lane, machine, token, caller)
            # After part of a group, or an earlier machine that has stopped, the create may still bring more.
            if any(machine.is_whole for machine in found):
                break
        lane.delete_leftovers(token)

    failures = {}
    for site, cleared in answers_of(sites, clear):
        try:
            cleared()
        except GpuladderError as error:
            failures[site.key] = error
    return failures
