"""Keeps a cost record whenever a lane shows that a machine of ours was rented, has stopped, runs again or is gone."""

from collections.abc import Callable, Sequence
from typing import Any

from gpuladder.core.caller import Caller
from gpuladder.core.costs import CostRecord
from gpuladder.core.errors import CouldNotAskError
from gpuladder.core.lane import Lane
from gpuladder.core.order import Order
from gpuladder.core.records import Machine, Marker, Rung, Site

KeepRecord = Callable[[CostRecord], None]


class MeteredLane:
    """Wraps a lane, so that every path that rents, stops or deletes a machine records its cost."""

    def __init__(self, lane: Lane, site: Site, caller: Caller, keep: KeepRecord) -> None:
        self._lane, self._site, self._caller, self._keep_record = lane, site, caller, keep
        # The ids of the machines that we have asked to stop or to delete.
        self._ended_by_us: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lane, name)

    def await_start(self, machine: Machine, rung: Rung, order: Order) -> Machine:
        """Records the rental before the wait, since a machine that fails to start has billed too."""
        self._note_rental(machine, rung, order)
        return self._lane.await_start(machine, rung, order)

    def claim_nodes(
        self, rung: Rung, zone: str, order: Order, marker: Marker, ranks: Sequence[int], beside: Sequence[Machine]
    ) -> list[Machine]:
        """Once one member has failed to start, nobody waits for the others."""
        members = self._lane.claim_nodes(rung, zone, order, marker, ranks, beside)
        for member in members:
            self._note_rental(member, rung, order)
        return members

    def _note_rental(self, machine: Machine, rung: Rung, order: Order) -> None:
        if _is_counted(machine):
            assert machine.marker is not None
            known = {
                "owner": order.lease.owner,
                "due": machine.marker.expires + order.settings.grace_minutes * 60,
                "gpu_count": rung.gpu_count,
                "price": machine.cost_per_hour or rung.price or 0,
                "disk_price": rung.disk_price,
            }
            self._keep_record(CostRecord.of(self._site, machine, "rented", machine.marker.claimed, **known))

    def describe(self, machine: Machine) -> Machine | None:
        live = self._lane.describe(machine)
        has_changed = live is None or live.status == "stopped" or 0 < machine.started < live.started
        # A cloud may not list a new machine at once. That does not mean that it is gone.
        is_unlisted = live is None and machine.status == "starting" and machine.id not in self._ended_by_us
        if has_changed and not is_unlisted and _is_counted(live or machine):
            asked = machine.id in self._ended_by_us
            if record := CostRecord.seen(self._site, live or machine, self._now(), gone=live is None, asked=asked):
                self._keep_record(record)
        return live

    def stop(self, machine: Machine) -> None:
        self._ended_by_us.add(machine.id)
        self._lane.stop(machine)

    def delete(self, machine: Machine) -> None:
        self._ended_by_us.add(machine.id)
        self._lane.delete(machine)

    def _now(self) -> float:
        try:
            return self._lane.now()
        except CouldNotAskError:
            return self._caller.clock.now()


def _is_counted(machine: Machine) -> bool:
    """A component's machine is in somebody's own project, which has no `gpuladder cost`."""
    return bool(machine.marker and not machine.marker.component)
