"""The burn cap, over the account's instances in all of the lane's regions."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from gpuladder.core.burn import Burn, Cap, ahead_of
from gpuladder.core.errors import CloudError, CredentialsError, TryElsewhereError
from gpuladder.core.records import Machine
from gpuladder.lanes.aws.account import Account
from gpuladder.lanes.aws.instances import tagged_machines
from gpuladder.lanes.aws.other_instances import other_instances
from gpuladder.lanes.aws.spec import SPEC
from gpuladder.lanes.unlisted import UnlistedMachines
from gpuladder.local.files import locked

# A walk lists every region just before its first launch, and need not do so again for each zone.
_RECENT_SECONDS = 60


class _Listings:
    """What each region last answered to one question. A region that does not answer keeps its last answer."""

    def __init__(self, account: Account, ask: Callable[[Account, str], list[Machine]], noun: str) -> None:
        self._account, self._clock, self._ask, self._noun = account, account.caller.clock, ask, noun
        # By region, with the time of asking.
        self._answers: dict[str, tuple[float, list[Machine]]] = {}

    def renew(self, region: str) -> list[Machine]:
        asked_at = self._clock.now()
        self._answers[region] = asked_at, (machines := self._ask(self._account, region))
        return machines

    def in_regions(self, regions: tuple[str, ...], most_age: float) -> list[Machine]:
        asked_at = {region: self._answers[region][0] for region in regions if region in self._answers}
        recent = {region for region, at in asked_at.items() if 0 <= self._clock.now() - at < most_age}
        with ThreadPoolExecutor(len(regions)) as pool:
            list(pool.map(self._renew_or_warn, set(regions) - recent))
        return [machine for region in regions for machine in self._answers[region][1]]

    def _renew_or_warn(self, region: str) -> None:
        try:
            self.renew(region)
        except (CloudError, CredentialsError) as error:
            self._account.caller.reporter.warn(f"The burn cap may miss {self._noun} in {region}: {error}")
            self._answers[region] = self._clock.now(), self._answers.get(region, (0, []))[1]


class Fleet:
    """The instances that count towards the cap. The regions' lanes share one."""

    def __init__(self, account: Account) -> None:
        self._account, self._clock = account, account.caller.clock
        self._ours = _Listings(account, tagged_machines, "instances")
        self._of_others = _Listings(account, other_instances, "other people's instances")
        self._launching = UnlistedMachines((SPEC.name, account.profile))

    def list_region(self, region: str) -> list[Machine]:
        return self._ours.renew(region)

    def admit(self, regions: tuple[str, ...], price: float, cap: Cap) -> None:
        """Raises if one more instance at this price would exceed the cap."""
        others = self._others(regions, cap)
        try:
            Burn.of(self._billing(regions, _RECENT_SECONDS) + others, cap, SPEC.noun).admit(price)
        except TryElsewhereError:
            # One of ours may have ended since.
            Burn.of(self._billing(regions, 1) + others, cap, SPEC.noun).admit(price)

    @contextmanager
    def room_for(self, regions: tuple[str, ...], expected: Machine, cap: Cap) -> Iterator[None]:
        """Admits an instance, and counts it for this computer's other commands while it is being asked for."""
        with locked("aws-burn", "another run's burn check", self._account.caller):
            self.admit(regions, expected.cost_per_hour or 0, cap)
            self.count(expected)
        try:
            yield
        finally:
            self.forget(expected)

    def count(self, machine: Machine) -> None:
        self._launching.add(machine, self._clock.now() + _RECENT_SECONDS)

    def forget(self, machine: Machine) -> None:
        self._launching.forget(machine)

    def recheck(self, regions: tuple[str, ...], machine: Machine, cap: Cap) -> None:
        """Another computer may have launched at the same time. The later instance gives way, with all that its
        launch has made."""
        listed = self._ours.in_regions(regions, 0)
        fellows = [it for it in listed if machine.rank is not None and it.marker == machine.marker]
        ahead = ahead_of(machine, [it for it in listed if it not in fellows])
        count = len({machine.id, *(it.id for it in fellows)})
        Burn.of(ahead + self._others(regions, cap), cap, SPEC.noun).admit((machine.cost_per_hour or 0) * count)

    def _billing(self, regions: tuple[str, ...], most_age: float) -> list[Machine]:
        listed = self._ours.in_regions(regions, most_age)
        # A note stays even once we see its instance listed, since another command's listing may be older.
        noted = self._launching.besides([], self._clock.now())
        # One that is being asked for has no id yet, and is known by its marker.
        ids, markers = {it.id for it in listed}, {it.marker for it in listed if it.active}
        return listed + list({it.marker: it for it in noted if it.id not in ids and it.marker not in markers}.values())

    def _others(self, regions: tuple[str, ...], cap: Cap) -> list[Machine]:
        """Other people's instances, where the cap counts them."""
        return self._of_others.in_regions(regions, _RECENT_SECONDS) if cap.scope == "all" else []
