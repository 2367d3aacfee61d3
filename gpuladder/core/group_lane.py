"""GroupLane: has a lane rent, show, stop and delete the members of a group as one machine."""

from collections.abc import Sequence
from typing import Any

from gpuladder.core.burn import Cap
from gpuladder.core.caller import Caller, poll
from gpuladder.core.errors import MachineError, TryElsewhereError
from gpuladder.core.groups import group_of, grouped, missing_ranks, on_each, ranks_text
from gpuladder.core.lane import Lane, LastWords, StopCause
from gpuladder.core.order import Order
from gpuladder.core.policy import Policy
from gpuladder.core.records import Address, Claim, Machine, Marker, Rung, Terms, WatchdogStart

PARTIAL = "partial"


class GroupLane:
    """Wraps every lane. A machine that is no group, such as one member, is passed on as it is."""

    def __init__(self, lane: Lane, caller: Caller) -> None:
        self._lane, self._caller = lane, caller

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lane, name)

    def find(self, token: str | None) -> list[Machine]:
        return grouped(self._lane.find(token))

    def quote(self, rung: Rung, settings: Policy) -> tuple[Rung, str]:
        quoted, note = self._lane.quote(rung.for_nodes(1), settings)
        return quoted.for_nodes(rung.nodes or 1), note

    def claim(self, rung: Rung, zone: str, order: Order, marker: Marker) -> Machine:
        if not rung.nodes:
            return self._lane.claim(rung, zone, order, marker)
        members = self._lane.claim_nodes(rung.for_nodes(1), zone, order, marker, range(rung.nodes), ())
        return group_of(members)

    def await_start(self, machine: Machine, rung: Rung, order: Order) -> Machine:
        """The members boot side by side. The first is waited for alone, so that a queue is reported once."""
        if machine.members is None or machine.marker is None:
            return self._lane.await_start(machine, rung.for_nodes(1), order)
        members, claimed = self._all_members(machine, order), machine.marker.claimed
        first, *rest = (it for it in members if it.marker and it.marker.claimed == claimed)

        def started(member: Machine) -> Machine:
            return self._lane.await_start(member, rung.for_nodes(1), order)

        news = {it.id: it for it in (started(first), *on_each(started, rest))}
        group = group_of((news.get(it.id, it) for it in members), machine)
        if lacking := missing_ranks(group) or [it.rank or 0 for it in group.nodes if not it.private_ip]:
            raise TryElsewhereError(PARTIAL, f"{ranks_text(lacking)} of {group.label} did not come up")
        return group

    def _all_members(self, group: Machine, order: Order) -> tuple[Machine, ...]:
        """After a create whose reply was lost, some may be listed before the others."""
        found = group
        for waited in poll(self._caller, f"every node of {group.name}", order.settings.settle_seconds):
            if waited or len(found.members or ()) < group.node_count:
                found = next((it for it in self.find(order.token) if it.id == group.id), found)
            if found.members and len(found.members) >= group.node_count:
                return found.members
        count = len(found.members or ())
        raise TryElsewhereError(PARTIAL, f"only {count} of the {group.node_count} nodes of {group.label} were made")

    def describe(self, machine: Machine) -> Machine | None:
        """A group is gone only once all of its members are."""
        if machine.members is None:
            return self._lane.describe(machine)
        members = [it for it in on_each(self._lane.describe, machine.members) if it]
        return group_of(members, machine) if members else None

    def address(self, machine: Machine, claim: Claim) -> Address | None:
        head = machine.node(0)
        return self._lane.address(head, claim.of_member(head)) if head else None

    def admit_ssh(self, machine: Machine, port: int, ranges: Sequence[str]) -> None:
        """The members have one firewall."""
        self._lane.admit_ssh(machine.nodes[0], port, ranges)

    def stop(self, machine: Machine) -> None:
        members = [it for it in machine.members if it.active or it.waiting] if machine.members else [machine]
        on_each(self._lane.stop, members)

    def resume(self, machine: Machine, claim: Claim, cap: Cap) -> None:
        """All or none, as they were rented."""
        if machine.members is None:
            return self._lane.resume(machine, claim, cap)
        if gone := [rank for rank in range(machine.node_count) if not machine.node(rank)]:
            raise MachineError(
                f"{machine.label} has lost {ranks_text(gone)}, and its other nodes are not started without it."
            )
        stopped = [it for it in machine.nodes if it.needs_starting]
        try:
            for member in stopped:
                self._lane.resume(member, claim.of_member(member), cap)
        except TryElsewhereError:
            on_each(self._lane.stop, stopped[: stopped.index(member)])
            raise
        return None

    def why_stopped(self, machine: Machine) -> StopCause | None:
        head = machine.node(0)
        return self._lane.why_stopped(head) if head else None

    def give_up(self, machine: Machine) -> None:
        on_each(self._lane.give_up, [it for it in machine.members or [machine] if not it.active])

    def last_words(self, machine: Machine) -> LastWords:
        """Only the head runs the guard."""
        if machine.members is None:
            return self._lane.last_words(machine)
        said = dict(zip((it.id for it in machine.members), on_each(self._words_of, machine.members), strict=True))
        works, head = {it.has_work for it in said.values()}, machine.node(0)
        guard = said[head.id].guard_sha256 if head else None
        return LastWords(True in works or (None if None in works else False), guard)

    def _words_of(self, member: Machine) -> LastWords:
        return LastWords() if member.active else self._lane.last_words(member)

    def start_without_gpus(self, machine: Machine) -> bool:
        return machine.members is None and self._lane.start_without_gpus(machine)

    def address_of_disk(self, claim: Claim) -> Address | None:
        return self._lane.address_of_disk(claim.nodes[0])

    def address_while_stopped(self, machine: Machine) -> Address | None:
        head = machine.node(0)
        return self._lane.address_while_stopped(head) if head else None

    def rewrite_startup_script(self, machine: Machine, claim: Claim, start: WatchdogStart) -> None:
        on_each(lambda it: self._lane.rewrite_startup_script(it, claim.of_member(it), start), machine.nodes)

    def set_stop_time(self, machine: Machine, terms: Terms, ceiling: int) -> int | None:
        return on_each(lambda it: self._lane.set_stop_time(it, terms, ceiling), machine.nodes)[0]

    def delete(self, machine: Machine) -> None:
        on_each(self._lane.delete, machine.members or [machine])
