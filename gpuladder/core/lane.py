"""What the rules need from the world: a lane per site, a clock, and two small stores."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from gpuladder.config.settings import Settings
from gpuladder.core.burn import Cap
from gpuladder.core.checks import Check
from gpuladder.core.order import Order
from gpuladder.core.records import Address, Claim, Machine, Marker, Rung, WatchdogStart

PROGRESS_SECONDS = 20
SLOWEST_POLL_SECONDS = 5


class Clock(Protocol):
    def now(self) -> float: ...

    def sleep(self, seconds: float) -> None:
        """Raises AbandonedError once nobody awaits the result, even for no seconds."""

    def say(self, line: str) -> None: ...


class Lane(Protocol):
    """One site's API calls. Any of them raises CouldNotAskError rather than guess."""

    # How long a machine may show another host key than `address` gave, before that is taken for an impostor.
    host_key_settle_seconds: float

    def enrol(self) -> dict[str, str]:
        """Checks the credentials, and returns who we are to the site, for the lease to record."""

    def now(self) -> float:
        """The time by the site's clock, since this computer's may be wrong."""

    def find(self, token: str | None) -> list[Machine]:
        """The machines that carry the token; for None, every machine that the site shows us."""

    def checks(self, rungs: Sequence[Rung], settings: Settings) -> list[Check]:
        """What would keep these rungs from yielding a usable machine, however much stock there is."""

    def survey(self, rung: Rung, settings: Settings) -> tuple[Rung, str]:
        """Whatever can be known without renting: the rung with its price, and a note. Refuses as `claim` would."""

    def claim(self, rung: Rung, zone: str, order: Order, marker: Marker) -> Machine:
        """One create. If it may have taken effect unseen, the error is an OutcomeUnknownError."""

    def await_arrival(self, machine: Machine, rung: Rung, order: Order) -> Machine:
        """Waits until the machine is worth keeping, or raises TryElsewhereError to have it released."""

    def seat(self, rung: Rung, order: Order) -> tuple[str, str]:
        """The login name and the workspace folder on this rung's machines."""

    def describe(self, machine: Machine) -> Machine | None:
        """None only when the site confirms that the machine is gone."""

    def address(self, machine: Machine, claim: Claim) -> Address | None:
        """Where to log in, with the host key where the site vouches for one. None while there is nowhere."""

    def stop(self, machine: Machine) -> None: ...

    def resume(self, machine: Machine, claim: Claim, cap: Cap) -> None: ...

    def rearm(self, machine: Machine, claim: Claim, start: WatchdogStart) -> None:
        """Rewrites a stopped machine's start-up script, so that it has these terms whoever starts it."""

    def delete(self, machine: Machine) -> None:
        """For `ownership.release` alone."""

    def tidy(self, token: str) -> None:
        """Removes whatever else a crashed run may have left at the site."""


class Ledger(Protocol):
    """The day's GCP attempts for one issue."""

    def spend(self) -> bool: ...

    def refund(self) -> None: ...


class Journal(Protocol):
    """Written before each create, so that the run after a crash knows where it must look."""

    def doubts(self) -> dict[str, float]:
        """The sites that may hold a machine, each with the time of its last unanswered create, or 0."""

    def note(self, site: str, asked: float | None) -> None:
        """None clears the doubt."""

    def hand_over(self, machine_id: str) -> None:
        """Before the machine leaves the walk."""

    def never_handed_over(self, machine_id: str) -> bool:
        """False unless this journal has seen every run of the lease, so that losing it can cost no work."""


def api_pause(waited: float) -> float:
    """The longer a wait has lasted, the less often a cloud is asked: one call a second is RunPod's whole quota."""
    return min(max(1.0, waited / 10), SLOWEST_POLL_SECONDS)


def poll(clock: Clock, what: str, seconds: float, every: float | None = None) -> Iterator[float]:
    """Every wait: yields the time waited, at once and then at each interval, the last time at the deadline.

    Without `every`, the interval is that for asking a cloud."""
    start = told = clock.now()
    while True:
        turn = clock.now()
        yield turn - start
        if turn - start >= seconds:
            return
        if clock.now() - told >= PROGRESS_SECONDS:
            told = clock.now()
            clock.say(f"waiting for {what}: {told - start:.0f} s of at most {seconds:.0f} s")
        clock.sleep(max(0.0, min(turn + (every or api_pause(turn - start)), start + seconds + 0.001) - clock.now()))
