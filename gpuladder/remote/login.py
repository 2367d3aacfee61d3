"""Waiting for a real SSH login, at whatever address the cloud gives now."""

from collections.abc import Callable
from functools import partial

from gpuladder.core.caller import Caller, api_pause, poll
from gpuladder.core.errors import CouldNotAskError, MachineError
from gpuladder.core.groups import on_each, presence_of_group
from gpuladder.core.lane import Lane, OpenLanes
from gpuladder.core.records import Address, Claim, Machine, Presence
from gpuladder.remote.openssh import HostKeyError, LoginRefusedError
from gpuladder.remote.recent_logins import RECENT_LOGINS

DIAL_EVERY = 0.2
DESCRIBE_EVERY = 10.0
_QUICK_BOOT_SECONDS = 30
# sshd punishes a client that fails to log in too quickly.
REFUSED_EVERY = 2.0


class NoLoginError(MachineError):
    """The machine ran out of time, stopped or vanished before a login worked."""


def try_login(address: Address, private_key: str) -> Address:
    """Logs in once, and returns the address with the host key to pin.

    A key met for the first time is pinned only once the server has accepted ours."""
    with RECENT_LOGINS(address, private_key, is_a_test=True) as host:
        result = host.run("true", seconds=60)
        if result.status:
            raise CouldNotAskError(f"the login runs no command: {result.output.strip()[-300:]}")
        host_key = host.connection.host_key_for_steps() or host.connection.host_key
    return address.model_copy(update={"host_key": host_key})


def await_login(
    lane: Lane,
    machine: Machine,
    locate: Callable[[Machine], Address | None],
    private_key: str,
    caller: Caller,
    seconds: float,
    *,
    live: Machine | None = None,
    unlisted_seconds: float = 0,
) -> Presence:
    """Polls until a login works. `live` is a fresh `describe`, if the caller has one.

    A new machine may be missing from the cloud's answers for `unlisted_seconds`."""
    address, ask_at, dial_at, described_at = None, 0.0, 0.0, 0.0
    reason = "it never got an SSH address"
    unanswered: CouldNotAskError | None = None
    mismatch_since: float | None = None
    for waited in poll(caller, f"SSH on {machine.name}", seconds, every=DIAL_EVERY):
        if waited >= ask_at:
            # A host with no address is one whose key is awaited. That costs a call too, so the two take turns.
            awaiting_key = bool(live and live.host and not address)
            ask_at = waited + _pause_in_a_boot(waited)
            try:
                if not awaiting_key or waited - described_at >= DESCRIBE_EVERY:
                    before, live, described_at = live, lane.describe(machine), waited
                    address = address if live == before else None
                    ask_at += _pause_in_a_boot(waited) if awaiting_key else 0
                if live is None and waited >= unlisted_seconds:
                    raise NoLoginError(f"{machine.label} vanished before SSH answered")
                if live and live.status == "failed":
                    raise NoLoginError(f"{machine.label} has failed, by its cloud's own report")
                if live and not live.active:
                    raise NoLoginError(f"{machine.label} stopped before SSH answered")
                unlisted_seconds = 0 if live else unlisted_seconds
                address, unanswered = address or (live and locate(live)), None
            except CouldNotAskError as error:
                unanswered = error
        if live and address and waited >= dial_at:
            try:
                return Presence(machine=live, address=try_login(address, private_key))
            except HostKeyError as error:
                # The cloud is asked for the key again, the first time at once. It is never taken from the machine.
                if mismatch_since is None:
                    mismatch_since = ask_at = waited
                if waited - mismatch_since >= lane.host_key_settle_seconds:
                    raise
                address, reason = None, str(error)
            except CouldNotAskError as error:
                reason = str(error)
                dial_at = waited + (REFUSED_EVERY if isinstance(error, LoginRefusedError) else 0)
    if unanswered:
        raise unanswered
    raise NoLoginError(f"{machine.label} gave no SSH login in {seconds:.0f} s: {reason}")


def _pause_in_a_boot(waited: float) -> float:
    """Between two calls to the cloud. A quick boot is seen at once, and a long one spares the request quota."""
    return 1.0 if waited < _QUICK_BOOT_SECONDS else api_pause(waited)


def reach(
    lanes: OpenLanes, claim: Claim, live: Machine, seen: Presence | None, private_key: str, seconds: float
) -> Presence:
    """Waits for a login on a claimed machine, or on the head of a group."""
    lane = lanes(claim.site)
    if live.members:
        if (head := live.node(0)) is None:
            raise NoLoginError(f"{live.label} has lost its head, node 0")
        claim, live = claim.of_member(head), head
    locate = partial(pinned_address, lane, claim, seen)
    return await_login(lane, claim.machine, locate, private_key, lanes.caller, seconds, live=live)


def reach_every_node(
    lanes: OpenLanes, claim: Claim, live: Machine, seen: Presence | None, private_key: str, seconds: float
) -> Presence:
    """Those of a group that are not running are left without an address."""
    if not live.members:
        return reach(lanes, claim, live, seen, private_key, seconds)

    def one(node: Machine) -> Presence:
        if node.status not in ("starting", "running"):
            return Presence(machine=node)
        return reach(lanes, claim.of_member(node), node, seen, private_key, seconds)

    return presence_of_group(live, on_each(one, live.nodes))


def pinned_address(lane: Lane, claim: Claim, seen: Presence | None, machine: Machine) -> Address | None:
    """A host key pinned earlier is required until the machine reboots."""
    address = lane.address(machine, claim)
    machine = machine.nodes[0]
    seen = seen and seen.of_member(machine)
    if address and not address.host_key and seen and seen.address and seen.same_boot(machine):
        return address.model_copy(update={"host_key": seen.address.host_key})
    return address
