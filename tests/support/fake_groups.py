"""A cloud in memory that rents the members of a group one after another, so that a fault can fall between any two."""

from dataclasses import replace

from gpuladder.core.errors import SettingsError, TryElsewhereError
from gpuladder.core.group_lane import GroupLane
from gpuladder.core.records import node_name
from gpuladder.core.run_history import LostMachine
from tests.support.fakes import GCP, FakeLane, World, machine, order_for


class GroupCloud(FakeLane):
    replaces_nodes, can_stop = True, True

    def claim_nodes(self, rung, zone, order, marker, ranks, beside):
        return [
            self._call("claim", lambda fault, rank=rank: self._create(fault, rung, zone, order, marker, rank))
            for rank in ranks
        ]

    def stop(self, wanted):
        if not self.can_stop:
            raise SettingsError("it cannot be stopped")
        super().stop(wanted)

    def _create(self, fault, rung, zone, order, marker, rank):
        world = self.world
        world.creates.append((rung.name, zone, rank))
        if fault == "no-capacity" or self.refusal:
            raise TryElsewhereError("no-capacity", f"none in {zone}", leftovers=True)
        if fault == "unread":
            return None
        fields = {"zone": zone, "gpu_type": rung.gpu_type, "gpu_count": rung.gpu_count, "cost_per_hour": rung.price}
        fields |= {"marker": marker, "rank": rank, "private_ip": f"10.0.0.{len(world.creates)}", "status": "starting"}
        made = self.add(machine(node_name("epm-issue-156", rank), id=f"m{len(world.creates)}", **fields))
        if fault in ("lost-late", "kill-after"):
            self.listed_at[made.id] = world.caller.clock.now() + order.settings.settle_seconds
        return made


class GroupWorld(World):
    def __init__(self, nodes=3, **config):
        super().__init__(order_for(lanes="gcp", nodes=nodes, **config))
        self.cloud = self.lanes[GCP] = GroupCloud(self, GCP)
        self.lane = GroupLane(self.cloud, self.caller)

    def open(self, site):
        return self.lane

    def billing(self):
        return sorted(it.id for it in self.ours() if it.active)

    def lose(self, claim, *silent):
        """As a run gives up its group."""
        request, group = self.order.request, claim.machine
        lost = LostMachine(machine_id=group.id, rung=claim.rung.name, died_at_boot=False, dollars=0, claim=claim)
        changes = {"lost": (*request.lost, lost), "retired": (*request.retired, *silent, group.id)}
        self.order = replace(self.order, request=request.model_copy(update=changes))
        self.caller.clock.time += 100
