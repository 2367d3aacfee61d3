"""Replaces the nodes that a group has lost, and keeps the others meanwhile. The walk sends the creates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from gpuladder.core import power
from gpuladder.core.caller import Caller, poll
from gpuladder.core.errors import SettingsError, TryElsewhereError
from gpuladder.core.groups import group_of, ranks_text
from gpuladder.core.lane import Lane
from gpuladder.core.order import Order
from gpuladder.core.ownership import release
from gpuladder.core.records import Found, Machine, Marker, Rung, Site

_PAUSE_SECONDS = 20
# Of what is left of `maxCost`, the most that may go to nodes that only wait.
_SHARE_OF_A_BUDGET = 0.1


@dataclass
class Replacement:
    site: Site
    lane: Lane
    group: Machine
    order: Order
    caller: Caller
    # Whether there is proof that nobody has used a member.
    holds_no_work: Callable[[Machine], bool]

    @property
    def survivors(self) -> list[Machine]:
        """A member that went silent is retired, whatever its cloud says of it."""
        retired = self.order.request.retired
        return [it for it in self.group.nodes if it.status in ("starting", "running") and it.id not in retired]

    @property
    def lost_ranks(self) -> list[int]:
        return sorted(set(range(self.group.node_count)) - {it.rank for it in self.survivors})

    @property
    def _price(self) -> float:
        return (self.group.cost_per_hour or 0) + self.group.running_disk_cost_per_hour

    def order_for_a_new_group(self, waited_seconds: float) -> Order:
        """What the survivors have cost meanwhile is taken from `maxCost`."""
        request, budget = self.order.request, self.order.settings.max_cost
        if not budget:
            return self.order
        left = max(budget - self._price * waited_seconds / 3600, budget * _SHARE_OF_A_BUDGET)
        return replace(
            self.order, request=request.model_copy(update={"settings": request.settings.replace(max_cost=left)})
        )

    def tries(self) -> Iterator[None]:
        """Yields before each create, for `replaceMinutes` and while there is a node left to keep."""
        seconds, budget = self.order.settings.replace_minutes * 60, self.order.settings.max_cost
        if budget and self._price:
            seconds = min(seconds, _SHARE_OF_A_BUDGET * budget / self._price * 3600)
        if not (self.lane.replaces_nodes and self.survivors and self.lost_ranks and seconds):
            return
        self.caller.reporter.say(
            f"{self.group.name} has lost {ranks_text(self.lost_ranks)}. Keeping the rest while a replacement is sought."
        )
        self._stop([it for it in self.group.members or () if it.active and it not in self.survivors])
        for waited in poll(self.caller, f"a replacement of {ranks_text(self.lost_ranks)}", seconds, _PAUSE_SECONDS):
            if waited:
                self.group = self.lane.describe(self.group) or self.group.model_copy(update={"status": "stopped"})
            if not (self.group.active and self.survivors):
                return
            yield

    def marker(self, rung: Rung, now: float) -> Marker:
        """It expires with the others. Its later `claimed` gives the group a new id."""
        old = self.group.marker
        assert old is not None
        request = self.order.request.model_copy(update={"life_start": old.life_start})
        marker = replace(self.order, request=request).marker(rung, max(now, old.claimed + 1))
        # The others have gone on billing, so `maxCost` pays for no more than it did.
        paid = {"expires": old.expires, "cutoff": old.cutoff} if old.cutoff and old.expires < marker.expires else {}
        return marker.model_copy(update={"group": old.group} | paid)

    def create(self, rung: Rung, marker: Marker) -> Machine:
        one, zone = rung.for_nodes(1), self.group.zone
        added = self.lane.claim_nodes(one, zone, self.order, marker, self.lost_ranks, self.survivors)
        return group_of([*(self.group.members or ()), *added])

    def await_start(self, whole: Machine, check: Callable[[Machine], Machine]) -> Machine:
        """Where the new members fail, they alone are deleted."""
        try:
            return check(whole)
        except TryElsewhereError:
            self.delete_unused_members()
            raise

    def delete_unused_members(self) -> None:
        assert self.group.marker is not None
        for group in self.lane.find(self.order.token):
            for member in group.members or ():
                is_added = member.marker and member.marker.claimed != member.marker.group == self.group.marker.group
                if is_added and self.holds_no_work(member):
                    release(self.lane, member, self.order.token, self.caller)

    def give_up(self) -> None:
        """The survivors may hold work, so they are only stopped. The gate deletes them with the run's end."""
        self.delete_unused_members()
        live = self.lane.describe(self.group)
        if live and (running := [it for it in live.members or () if it.active]):
            self.caller.reporter.say(f"Stopping what is left of {live.name}, to rent all its nodes anew.")
            self._stop(running)

    def _stop(self, members: list[Machine]) -> None:
        marker = self.group.marker
        assert marker is not None
        try:
            if members:
                some = group_of(members, self.group)
                power.stop(self.lane, Found(site=self.site, machine=some, marker=marker), self.caller)
        except SettingsError as error:
            raise SettingsError(
                f"What is left of {self.group.label} still bills: {error.cause}", still_bills=True
            ) from None
