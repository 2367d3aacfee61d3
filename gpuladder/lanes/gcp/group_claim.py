"""Rents the members of a group with one bulk insert: all in one zone, or none."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from gpuladder.core.caller import Caller
from gpuladder.core.errors import (
    AbandonedError,
    CloudError,
    CouldNotAskError,
    GpuladderError,
    OutcomeUnknownError,
    TryElsewhereError,
)
from gpuladder.core.group_lane import PARTIAL
from gpuladder.core.groups import on_each
from gpuladder.core.lane import Lane
from gpuladder.core.order import Order
from gpuladder.core.ownership import release
from gpuladder.core.records import Machine, Marker, Rung, node_name
from gpuladder.lanes.gcp.compute import Compute
from gpuladder.lanes.gcp.group_network import GroupNetwork, policy_name, rule_names
from gpuladder.lanes.gcp.instances import PLACEMENT, insert_body
from gpuladder.lanes.gcp.refusals import NameTakenError
from gpuladder.lanes.gcp.settings import GcpSettings
from gpuladder.lanes.gcp.shapes import region_of

_LONGEST_NAME = 63
_ABOUT_THE_POLICY = re.compile(r"placement|resource.?polic", re.IGNORECASE)


@dataclass
class GroupClaim:
    lane: Lane
    compute: Compute
    network: GroupNetwork
    caller: Caller
    rung: Rung
    zone: str
    order: Order
    marker: Marker
    ranks: Sequence[int]
    beside: Sequence[Machine]
    # The stack's VMs from before this claim, which it must never take for its own.
    _earlier: list[Machine] = field(default_factory=list)

    def make(self) -> list[Machine]:
        self._earlier = self._members()
        try:
            self._insert()
        except (OutcomeUnknownError, AbandonedError):
            raise
        except GpuladderError:
            self._undo()
            raise
        try:
            made = self._made()
        except GpuladderError as error:
            raise OutcomeUnknownError(f"could not read the new VMs: {error}") from None
        if len(made) < len(self.ranks):
            if not self.beside:
                # The walk waits for the others to be listed, and deletes all if they never are.
                raise OutcomeUnknownError(f"GCP reported {len(self.ranks)} new VMs but shows {len(made)}")
            self._undo()
            raise TryElsewhereError(PARTIAL, f"GCP shows only {len(made)} of {len(self.ranks)} new VMs", leftovers=True)
        return made

    def _insert(self) -> None:
        properties = self._properties()
        if self.beside:
            policy = (self.beside[0].options or {}).get(PLACEMENT)
        else:
            ssh_port = GcpSettings.of(self.order.settings).gcp_ssh_port
            self.network.make_rules(self.marker.token, properties["networkInterfaces"][0]["network"], ssh_port)
            # Every type with GPUs can be placed compactly. The others would have to give up live migration.
            if policy := policy_name(self.marker) if self.rung.gpu_count else None:
                self.network.make_policy(region_of(self.zone), policy)
        for names in self._choices_of_names():
            if not any(it.name in names for it in self._earlier if it.zone == self.zone):
                with suppress(NameTakenError):
                    return self._send(names, properties, policy)
                self._delete_made()
        raise TryElsewhereError("name-taken", f"VMs that are not ours hold the name {self.order.request.machine_name}")

    def _send(self, names: list[str], properties: dict[str, Any], policy: str | None) -> None:
        body = {
            "count": str(len(names)),
            "minCount": str(len(names)),
            "perInstanceProperties": {name: {} for name in names},
            "instanceProperties": properties | ({"resourcePolicies": [policy]} if policy else {}),
        }
        path, seconds = f"zones/{self.zone}/instances/bulkInsert", self.order.settings.boot_minutes * 60
        try:
            self.compute.change("POST", path, body, rung=self.rung, seconds=seconds)
        except CloudError as error:
            if not policy or isinstance(error, CouldNotAskError) or not _ABOUT_THE_POLICY.search(str(error)):
                raise
            # Google's list of what a policy goes with changes, and a group works without one.
            self.caller.reporter.warn(f"Asking again without compact placement. {error}")
            self._delete_made()
            self._send(names, properties, None)

    def _properties(self) -> dict[str, Any]:
        """Those of a single VM, with the names of its types in the place of their URLs."""
        workspace = self.lane.login_and_workspace(self.rung, self.order)[1]
        properties = insert_body("", self.rung, self.zone, self.order, self.marker, workspace)
        del properties["name"]
        for holder, key in ((properties, "machineType"), (properties["disks"][0]["initializeParams"], "diskType")):
            holder[key] = holder[key].rpartition("/")[2]
        return properties

    def _choices_of_names(self) -> list[list[str]]:
        """Another owner may have the usual ones, and a preempted VM of ours keeps its name."""
        usual = self.order.request.machine_name
        suffix = hashlib.sha256(f"{self.marker.token} {self.marker.claimed}".encode()).hexdigest()[:6]
        room = _LONGEST_NAME - len(node_name(f"-{suffix}", self.marker.nodes or 0))
        return [[node_name(name, rank) for rank in self.ranks] for name in (usual, f"{usual[:room]}-{suffix}")]

    def _members(self) -> list[Machine]:
        return [it for it in self.lane.find(self.marker.token) if it.marker and it.marker.nodes]

    def _made(self) -> list[Machine]:
        wanted = self.zone, self.marker.group, self.marker.claimed
        made = (it for it in self._members() if it.marker and (it.zone, it.marker.group, it.marker.claimed) == wanted)
        earlier = {it.id for it in self._earlier}
        return sorted((it for it in made if it.id not in earlier), key=lambda it: it.rank or 0)

    def _delete_made(self) -> None:
        """Google deletes the VMs of a failed bulk insert itself, but does not promise it for spot VMs."""
        try:
            on_each(lambda it: release(self.lane, it, self.marker.token, self.caller), self._made())
        except AbandonedError:
            raise
        except GpuladderError as error:
            raise OutcomeUnknownError(f"could not delete what a failed bulk insert made: {error}") from None

    def _undo(self) -> None:
        self._delete_made()
        # Rules and policies cost nothing, and whatever is left goes with the stack.
        with suppress(GpuladderError):
            if self.beside:
                return
            if not self._members():
                self.network.delete_policies(self.marker.token)
                self.network.delete_rules(list(rule_names(self.marker.token)))
            elif self.rung.gpu_count:
                self.network.delete_policy(region_of(self.zone), policy_name(self.marker))
