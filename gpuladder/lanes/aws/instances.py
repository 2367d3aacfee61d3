"""An instance as EC2 describes it, and the tags that make it ours."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from gpuladder.core.records import Machine, Marker, Status, node_name
from gpuladder.lanes.aws.account import Account, Reply, filters
from gpuladder.lanes.aws.prices import PUBLIC_ADDRESS_PRICE
from gpuladder.lanes.aws.shapes import SHAPES

MARKER_PREFIX = "gpuladder-"
TOKEN_TAG = f"{MARKER_PREFIX}token"
# Dollars an hour at the launch, since EC2 tells no price.
PRICE_TAG, DISK_PRICE_TAG = f"{MARKER_PREFIX}price", f"{MARKER_PREFIX}disk-price"
# The instances of one launch have the same tags. This has a bit for each of their ranks, in hexadecimal, and they take
# those in the order of their launch indexes.
RANKS_TAG = f"{MARKER_PREFIX}ranks"
# For how long after a launch reads may not show it. AWS advises retrying "up to a few minutes".
LAG_SECONDS = 300
INTERRUPTED = "Server.SpotInstanceShutdown"

_MOST_TAG_LENGTH = 256
_NOT_TERMINATED = ["pending", "running", "shutting-down", "stopping", "stopped"]
_STATUS: dict[str, Status] = {"pending": "starting", "running": "running", "stopped": "stopped"}


class Tag(Reply):
    key: str
    value: str = ""


class _State(Reply):
    name: str


class _Reason(Reply):
    code: str = ""
    message: str = ""


class _Placement(Reply):
    availability_zone: str
    group_name: str = ""


class Instance(Reply):
    instance_id: str
    instance_type: str
    state: _State
    placement: _Placement
    # Of its latest start.
    launch_time: datetime
    state_reason: _Reason = _Reason.model_construct()
    state_transition_reason: str = ""
    tags: tuple[Tag, ...] = ()
    public_ip_address: str | None = None
    spot_instance_request_id: str | None = None
    ami_launch_index: int = 0
    private_ip_address: str | None = None

    @property
    def is_terminated(self) -> bool:
        return self.state.name == "terminated"

    @property
    def rank(self) -> int | None:
        bits = next((tag.value for tag in self.tags if tag.key == RANKS_TAG), "")
        mask = int(bits, 16) if re.fullmatch("[0-9a-f]+", bits) else 0
        ranks = [rank for rank in range(mask.bit_length()) if mask >> rank & 1]
        return ranks[self.ami_launch_index] if self.ami_launch_index < len(ranks) else None

    def with_tags_of_its_request(self, tags: tuple[Tag, ...]) -> "Instance":
        """For what a spot request has launched unasked, which takes no rank in its group."""
        return self.model_copy(update={"tags": tuple(tag for tag in tags if tag.key != RANKS_TAG)})

    def as_machine(self) -> Machine:
        tags, shape = {tag.key: tag.value for tag in self.tags}, SHAPES.get(self.instance_type)
        status, disk = _STATUS.get(self.state.name, "stopping"), _dollars(tags.get(DISK_PRICE_TAG, "")) or 0
        options = {"spotRequest": self.spot_instance_request_id, "reason": self.state_reason.code}
        machine = Machine(
            id=self.instance_id,
            name=tags.get("Name") or self.instance_id,
            status=status,
            zone=self.placement.availability_zone,
            gpu_type=shape.gpus.card.name if shape else "",
            gpu_count=shape.gpus.count if shape else 0,
            cost_per_hour=_dollars(tags.get(PRICE_TAG, "")) or (shape.built_in_price if shape else None),
            disk_cost_per_hour=disk,
            running_disk_cost_per_hour=disk + PUBLIC_ADDRESS_PRICE,
            marker=Marker.read(tags, MARKER_PREFIX),
            host=self.public_ip_address,
            started=int(self.launch_time.timestamp()),
            stopped_at=self._transition_time() if status == "stopped" else None,
            options={key: value for key, value in options.items() if value},
        )
        if (rank := self.rank) is None:
            return machine
        place = "a cluster placement group" if self.placement.group_name else "one zone"
        member = {"name": node_name(machine.name, rank), "rank": rank, "private_ip": self.private_ip_address}
        return machine.model_copy(update=member | {"interconnect": f"Ethernet in {place}, without EFA"})

    def _transition_time(self) -> int | None:
        """From words such as "User initiated (2026-03-01 09:30:00 GMT)"."""
        told = re.search(r"\((\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (GMT|UTC)\)", self.state_transition_reason)
        return int(datetime.fromisoformat(told[1]).replace(tzinfo=UTC).timestamp()) if told else None


def instances_in(account: Account, region: str, wanted: dict[str, str | list[str]]) -> list[Instance]:
    """By filters, even for one id: a list of ids is refused whole if one is unknown."""
    listed = account.listed(region, "DescribeInstances", "Reservations", Filters=filters(wanted))
    return [account.parse(Instance, it) for reservation in listed for it in reservation.get("Instances", ())]


def tagged_machines(account: Account, region: str) -> list[Machine]:
    """All that gpuladder has made there, for whichever stack."""
    listed = instances_in(account, region, {"tag-key": TOKEN_TAG, "instance-state-name": _NOT_TERMINATED})
    return [instance.as_machine() for instance in listed]


def ranks_tag(ranks: Iterable[int]) -> dict[str, str]:
    return {RANKS_TAG: f"{sum(1 << rank for rank in ranks):x}"}


def option_of(machine: Machine, key: str) -> str | None:
    return (machine.options or {}).get(key)


def tag_specifications(tags: dict[str, str], *kinds: str) -> list[dict[str, Any]]:
    listed = [{"Key": key, "Value": value[:_MOST_TAG_LENGTH]} for key, value in tags.items()]
    return [{"ResourceType": kind, "Tags": listed} for kind in kinds]


def _dollars(text: str) -> float | None:
    return float(text) if re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", text) else None
