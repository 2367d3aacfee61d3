"""What the rules need from the outside world: a lane for each site, and two small stores."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from gpuladder.core.burn import Cap
from gpuladder.core.caller import Caller
from gpuladder.core.checks import Check
from gpuladder.core.costs import Bill
from gpuladder.core.order import Order
from gpuladder.core.policy import Policy
from gpuladder.core.records import Address, Claim, Machine, Marker, Offers, Rung, Site, Terms, Volume, WatchdogStart

# "taken": somebody else has its GPUs, but it may have stopped itself before that.
StopCause = Literal["preempted", "taken", "user"]


class LastWords(NamedTuple):
    """What a machine told its site just before it last stopped. None is for what it did not say."""

    # Whether it holds a person's commits or edits.
    has_work: bool | None = None
    # Of the guard that had just passed.
    guard_sha256: str | None = None


class Lane(Protocol):
    """The API calls of one site. Each raises CouldNotAskError when it gets no usable answer, and never guesses.

    A lane inherits from this, for the methods that have a default."""

    # For how long a machine may show another host key than `address` gave, before that counts as an attack.
    host_key_settle_seconds: float
    # Whether `claim_nodes` can add to a group. Its members must then be able to stop, each by itself.
    replaces_nodes: bool = False

    def verify_account(self) -> dict[str, str]:
        """Checks the credentials, and returns who we are to the site, for the lease to record."""

    def now(self) -> float:
        """The time by the site's clock, since this computer's may be wrong."""

    def find(self, token: str | None) -> list[Machine]:
        """The machines that carry the token. For None, every machine that the site shows us."""

    def checks(self, rungs: Sequence[Rung], settings: Policy) -> list[Check]:
        """Checks for whatever would keep these rungs from supplying a usable machine, however much stock there is."""

    def offers(self, settings: Policy, *, refresh: bool = False) -> Offers | None:
        """The rungs by today's catalog, which may be cached unless `refresh`. It falls back to an older one.

        None for a lane that has no catalog to ask, whose spec's `rungs` say all there is."""
        return None

    def quote(self, rung: Rung, settings: Policy) -> tuple[Rung, str]:
        """The rung with its price, and a note for the user. It rents nothing, but refuses as `claim` would."""

    def claim(self, rung: Rung, zone: str, order: Order, marker: Marker) -> Machine:
        """Sends one create, which carries the marker and starts the watchdog.

        Raises TryElsewhereError where there is no stock, and OutcomeUnknownError if it may have taken effect."""

    def claim_nodes(
        self, rung: Rung, zone: str, order: Order, marker: Marker, ranks: Sequence[int], beside: Sequence[Machine]
    ) -> list[Machine]:
        """As `claim`, for the members of a group that have these ranks: all or none, in one place, and open to each
        other alone. `rung` is for one node. `beside` are the members that they join, where they replace lost ones.

        `find` and `describe` then give each as a machine with the marker, its rank and its private address. Every other
        method takes one member, and is called for several at once. Only for a lane whose spec has `most_nodes`."""
        raise TypeError(f"{type(self).__name__} rents no groups")

    def login_of_member(self, member: Machine, rung: Rung, order: Order) -> tuple[str, str]:
        """For a lane on which the members of a group differ in their login name or workspace."""
        return self.login_and_workspace(rung, order)

    def await_start(self, machine: Machine, rung: Rung, order: Order) -> Machine:
        """Waits until the machine is worth keeping. TryElsewhereError has the walk delete it and go on."""

    def login_and_workspace(self, rung: Rung, order: Order) -> tuple[str, str]:
        """The login name and the workspace folder on this rung's machines."""

    def describe(self, machine: Machine) -> Machine | None:
        """The machine as it is now. None only when the site confirms that it is gone."""

    def address(self, machine: Machine, claim: Claim) -> Address | None:
        """Where to log in, with the host key if the site publishes one. None while there is no address yet."""

    def admit_ssh(self, machine: Machine, port: int, ranges: Sequence[str]) -> None:
        """Lets these addresses, and no others, reach its SSH port. For a lane whose own calls set the firewall."""
        return

    def stop(self, machine: Machine) -> None:
        """Raises SettingsError on a lane that cannot stop a machine."""

    def resume(self, machine: Machine, claim: Claim, cap: Cap) -> None: ...

    def why_stopped(self, machine: Machine) -> StopCause | None:
        """None where the site does not tell, or the machine stopped itself."""
        return None

    def give_up(self, machine: Machine) -> None:
        """For a stopped machine whose run goes on elsewhere. It must not start unasked, and counts as preempted."""
        return

    def last_words(self, machine: Machine) -> LastWords:
        """For a lane whose machines cannot delete themselves, so that one need not be started only to be looked at."""
        return LastWords()

    def start_without_gpus(self, machine: Machine) -> bool:
        """Starts a stopped machine so that its disk can be read. False, with nothing done, where that is impossible."""
        return False

    def address_of_disk(self, claim: Claim) -> Address | None:
        """A login that sees the workspace after the machine has gone, on a site where that outlives it."""
        return None

    def address_while_stopped(self, machine: Machine) -> Address | None:
        """A login that sees a stopped machine's workspace, on a site where it need not be started for that."""
        return None

    def rewrite_startup_script(self, machine: Machine, claim: Claim, start: WatchdogStart) -> None:
        """Gives a stopped machine new terms, so that it has them whoever starts it."""

    def set_stop_time(self, machine: Machine, terms: Terms, ceiling: int) -> int | None:
        """Has the site itself stop the machine once its watchdog should have ended it, and returns when.

        `ceiling` is when `maxTtlDays` ends. None where the site has no such timer, or would not set it."""
        return None

    def delete(self, machine: Machine) -> None:
        """Only `ownership.release` calls this, once it has checked the token."""

    def delete_leftovers(self, token: str) -> None:
        """Removes anything but machines that a crashed run may have left, such as a firewall rule."""

    def bills(self, since: float) -> list[Bill]:
        """What the site has charged for each machine from then on. It is empty where the site does not tell."""
        return []

    def volumes(self) -> "Volumes | None":
        """None on a lane that has no network volumes."""
        return None


class Volumes(Protocol):
    """A site's network volumes."""

    def all(self) -> list[Volume]: ...

    def create(self, name: str, size_gb: int, data_center: str | None) -> Volume:
        """With no data centre, the site's best stocked is taken. Raises OutcomeUnknownError if it may have worked."""

    def delete(self, volume: Volume) -> None:
        """Only `gpuladder volume delete` calls this."""


class OpenLanes(Protocol):
    """Gives the lane of any site."""

    caller: Caller

    def __call__(self, site: Site) -> Lane: ...


class Ledger(Protocol):
    """The count of today's attempts on metered rungs."""

    def spend(self) -> bool:
        """Counts one attempt. False, with nothing counted, if the cap is reached."""

    def refund(self) -> None: ...


class Journal(Protocol):
    """A record written before each create, so that the run after a crash knows where it must look."""

    def unconfirmed_creates(self) -> dict[str, float]:
        """The sites that may hold a machine, each with the time of its last unanswered create, or 0."""

    def record_create(self, site: str, asked: float | None) -> None:
        """`asked` is when a create was sent, 0 once it is answered, and None once the site is known to be empty."""

    def hand_over(self, machine_id: str, *member_ids: str) -> None:
        """Records that the machine is about to leave the walk, after which it may hold work."""

    def never_handed_over(self, machine_id: str) -> bool:
        """False unless this journal has seen every run of the lease, so that losing it can cost no work."""
