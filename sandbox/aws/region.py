"""One region of one account: its instances and spot requests, its capacity, and its quotas."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from sandbox.aws import catalog, moto_server, prices, quotas
from sandbox.aws.hardware import Hardware
from sandbox.aws.instance import SPOT_STOPPED, SPOT_TERMINATED, Contents, Instance
from sandbox.aws.placement import PlacementGroup
from sandbox.aws.section import Aws
from sandbox.aws.spot import SpotRequest
from sandbox.aws.wire import AwsError, Json, recorded
from sandbox.calls import Refusal, Reply


class Region:
    def __init__(self, hardware: Hardware, account: str, name: str) -> None:
        self._hardware, self.account, self.name = hardware, account, name
        self.records = moto_server.records(account, name)
        self.instances: dict[str, Instance] = {}
        self.spot_requests: dict[str, SpotRequest] = {}
        # By a token and the zone that was named with it: the parameters, and moto's reservation.
        self.launches: dict[tuple[str, str | None], tuple[Json, Any]] = {}
        self.placement_groups: dict[str, PlacementGroup] = {}
        self.group_visible_at: dict[str, float] = {}
        self._relaunch: dict[SpotRequest, Callable[[], object]] = {}
        self._timers: list[asyncio.TimerHandle] = []
        self.configure()

    @property
    def scenario(self) -> Aws:
        return self._hardware.scenario

    def configure(self) -> None:
        """Without a default VPC, the region has the same one as an ordinary VPC, whose subnets can be named."""
        vpc = self.records.default_vpc
        vpc.is_default = not self.scenario.lacks_default_vpc(self.name)
        for subnet in self.records.describe_subnets(filters={"vpc-id": [vpc.id]}):
            subnet.default_for_az = subnet.map_public_ip_on_launch = vpc.is_default

    def close(self) -> None:
        for timer in self._timers:
            timer.cancel()
        for instance in self.instances.values():
            instance.discard()

    def forward(self, form: dict[str, str]) -> Reply:
        return moto_server.forward(self.account, self.name, form)

    def tags(self, id: str) -> dict[str, str]:
        return dict(self.records.tags.get(id, {}))

    def alive(self) -> list[Instance]:
        return [instance for instance in self.instances.values() if instance.state != "terminated"]

    def is_listed(self, instance: Instance) -> bool:
        now = time.time()
        is_forgotten = instance.state == "terminated" and now >= instance.changed_at + self.scenario.terminated_seconds
        return now >= instance.visible_at and not is_forgotten

    def find(self, ids: list[str]) -> list[Instance]:
        for id in ids:
            if not id.startswith("i-"):
                raise AwsError("InvalidInstanceID.Malformed", f'Invalid id: "{id}"')
            if id not in self.instances or not self.is_listed(self.instances[id]):
                raise recorded("not_found", id=id)
        return [self.instances[id] for id in ids]

    def placement_group(self, name: str) -> PlacementGroup:
        if name not in self.placement_groups:
            raise AwsError("InvalidPlacementGroup.Unknown", f"The Placement Group '{name}' is unknown.")
        return self.placement_groups[name]

    def placed_in(self, group: PlacementGroup) -> list[Instance]:
        """A stopped instance stays in its placement group."""
        return [instance for instance in self.alive() if instance.record.placement.group_name == group.name]

    def apply_groups(self) -> None:
        for instance in self.alive():
            instance.apply_groups()
        self._hardware.site.network.apply_rules()

    def admits(self, instance: Instance, source: str) -> bool:
        """Whether its security groups let in all traffic from that private address."""
        sender = next((it for it in self.alive() if it.private_address == source), None)
        theirs = {group.id for group in sender.record.security_groups} if sender else set()
        rules = (rule for group in instance.record.security_groups for rule in group.ingress_rules)
        return any(rule.ip_protocol == "-1" and rule.source_group.get("GroupId") in theirs for rule in rules)

    def connect(self, instance: Instance) -> None:
        """Gives it an address at which the sandbox's other machines can reach it."""
        instance.connect(self._hardware.site.network.new_address(), lambda source: self.admits(instance, source))

    def require_room(self, zone: str, type_name: str, spot: SpotRequest | None, count: int = 1) -> None:
        code = quotas.code_of(type_name, spot=bool(spot))
        used = sum(
            catalog.vcpus(it.record.instance_type)
            for it in self.instances.values()
            if it.state in ("pending", "running")
            and quotas.code_of(it.record.instance_type, spot=bool(it.spot)) == code
        )
        if used + count * catalog.vcpus(type_name) > (limit := quotas.limit(self.name, code, self.scenario)):
            raise recorded("spot_quota" if spot else "quota", limit=f"{limit:g}")
        if spot and spot.max_price and spot.max_price < (price := prices.spot(zone, type_name, self.scenario) or 0):
            raise recorded("spot_price_too_low", bid=spot.max_price, price=price)
        alike = [it for it in self.alive() if it.zone == zone and it.state in ("pending", "running")]
        is_full = len(alike) + count > self.scenario.room.get(zone, len(alike) + count)
        if is_full or not self.has_stock(zone, type_name, spot=bool(spot)):
            raise recorded("no_spot_capacity" if spot else "no_capacity", type=type_name, zone=zone)

    def has_stock(self, zone: str, type_name: str, *, spot: bool) -> bool:
        return self.scenario.in_stock(f"{zone}/{type_name}/{'spot' if spot else 'on-demand'}")

    def adopt(self, record: Any, contents: Contents | None, spot: SpotRequest | None = None) -> Instance:
        self.instances[record.id] = Instance(self._hardware, record, contents, spot, self._on_stopped_or_terminated)
        if spot:
            spot.instance_id = record.id
            spot.become("active", "fulfilled")
        return self.instances[record.id]

    def open_request(self, request: SpotRequest, relaunch: Callable[[], object]) -> None:
        self.spot_requests[request.id], self._relaunch[request] = request, relaunch
        if request.valid_until:
            self._after(request.valid_until.timestamp() - time.time(), lambda: self.cancel(request, "schedule-expired"))

    def cancel(self, request: SpotRequest, status: str | None = None) -> None:
        if not request.is_live:
            return
        instance = self.instances[request.instance_id or ""]
        if instance.state in ("stopping", "stopped"):
            request.become("cancelled", status or "instance-terminated-by-service")
            instance.terminate(SPOT_TERMINATED)
        elif instance.state == "terminated":
            request.become("cancelled", status or "canceled-before-fulfillment")
        else:
            request.become("cancelled", status or "request-canceled-and-instance-running")

    def state(self) -> dict[str, list[Json]]:
        def listed(id: str, **fields: object) -> Json:
            return {"lane": "aws", "region": self.name, "id": id, "tags": self.tags(id), **fields}

        records = self.records
        groups = [group for of_vpc in records.groups.values() for group in of_vpc.values() if group.name != "default"]
        return {
            "machines": [instance.describe(self.tags(instance.id)) for instance in self.alive()],
            "volumes": [
                listed(
                    it.id, sizeGb=it.size, encrypted=it.encrypted, instance=it.attachment and it.attachment.instance.id
                )
                for it in records.volumes.values()
            ],
            "securityGroups": [
                listed(it.id, name=it.name, ingress=[_describe_rule(rule) for rule in it.ingress_rules])
                for it in groups
            ],
            "placementGroups": [listed(it.id, name=it.name) for it in self.placement_groups.values()],
            "keyPairs": [listed(it.id, name=it.key_name) for it in records.key_pairs.values()],
            "addresses": [listed(it.allocation_id) for it in records.addresses],
            "spotRequests": [
                listed(it.id, state=it.state, status=it.status, persistent=it.is_persistent, instance=it.instance_id)
                for it in self.spot_requests.values()
                if it.is_live
            ],
        }

    def _on_stopped_or_terminated(self, instance: Instance) -> None:
        if not (request := instance.spot):
            return
        by_aws = instance.reason in (SPOT_STOPPED, SPOT_TERMINATED)
        status = f"instance-{instance.state}-{'no-capacity' if by_aws else 'by-user'}"
        if not request.is_live:
            request.become(request.state, request.status if by_aws else status)
        elif not request.is_persistent:
            request.become("closed", status)
        elif instance.state == "stopped" and not by_aws:
            request.become("disabled", status)
        else:
            request.become("disabled" if instance.state == "stopped" else "open", status)
            self._after(self.scenario.spot_restart_seconds, lambda: self._fulfil(request, instance))

    def _fulfil(self, request: SpotRequest, instance: Instance) -> None:
        """Unasked, a persistent request starts its interrupted instance again, or replaces its terminated one."""
        is_waiting = instance.state == "terminated" or (instance.state, instance.reason) == ("stopped", SPOT_STOPPED)
        if not (request.is_live and request.instance_id == instance.id and is_waiting):
            return
        try:
            self.require_room(instance.zone, instance.record.instance_type, request)
            instance.start() if instance.state == "stopped" else self._relaunch[request]()
        except (AwsError, Refusal):
            self._after(0.1, lambda: self._fulfil(request, instance))

    def _after(self, seconds: float, action: Callable[[], object]) -> None:
        self._timers.append(asyncio.get_running_loop().call_later(seconds, action))


def _describe_rule(rule: Any) -> Json:
    source = rule.ip_range.get("CidrIp") or rule.ip_range.get("CidrIpv6") or rule.source_group.get("GroupId")
    return {"protocol": rule.ip_protocol, "from": rule.from_port, "to": rule.to_port, "source": source}
