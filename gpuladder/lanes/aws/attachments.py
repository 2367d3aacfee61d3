"""The subnets and the security group that a walk needs in each region, made and deleted in the background."""

import threading
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from gpuladder.core.errors import TryElsewhereError
from gpuladder.core.order import Order
from gpuladder.lanes.aws.account import Account
from gpuladder.lanes.aws.network import Network, SecurityGroup, Subnet
from gpuladder.lanes.aws.settings import AwsSettings


@dataclass(frozen=True)
class Attachment:
    group: SecurityGroup
    # Empty in the default VPC.
    subnets: list[Subnet]

    def subnet_in(self, zone: str) -> Subnet | None:
        subnet = next((it for it in self.subnets if it.availability_zone == zone), None)
        if self.subnets and not subnet:
            raise TryElsewhereError("no-subnet", f"`awsSubnets` has none in {zone}", rules_out=lambda _, z: z == zone)
        return subnet


class Attachments:
    def __init__(self, account: Account) -> None:
        self._account, self._pool, self._lock = account, ThreadPoolExecutor(), threading.Lock()
        # By the lease's token, and then by region.
        self._made: dict[str, dict[str, Future[Attachment]]] = {}
        self._deleting: dict[str, list[Future[None]]] = {}

    def prepare(self, region: str, order: Order) -> Future[Attachment]:
        with self._lock:
            made = self._made.setdefault(order.token, {})
            if region not in made:
                made[region] = self._pool.submit(self._make, region, order)
            return made[region]

    def forget(self, token: str, region: str) -> None:
        with self._lock:
            del self._made[token][region]

    def drop(self, token: str, keep: Collection[str]) -> None:
        """Begins to delete the lease's groups in other regions. One that an instance has stays, and `delete_leftovers`
        gets any that this fails on."""
        with self._lock:
            made = self._made.get(token, {})
            for region in made.keys() - keep:
                self._deleting.setdefault(token, []).append(
                    self._pool.submit(self._delete, token, region, made.pop(region))
                )

    def wait(self, token: str) -> None:
        wait(self._deleting.pop(token, []))

    def _make(self, region: str, order: Order) -> Attachment:
        network, ids = Network(self._account, region), AwsSettings.of(order.settings).aws_subnets
        subnets = network.subnets(ids) if ids else []
        vpc = subnets[0].vpc_id if subnets else None
        group = network.make_group(order.token, order.request.machine_name, vpc, for_nodes=order.settings.nodes > 1)
        return Attachment(group, subnets)

    def _delete(self, token: str, region: str, made: Future[Attachment]) -> None:
        Network(self._account, region).delete_group(token, made.result().group)
