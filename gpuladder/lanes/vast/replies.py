"""What we read of Vast.ai's replies. Keys, `extra_env` and `onstart` have no field here, so they go no further."""

import re
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from gpuladder.core.costs import Bill
from gpuladder.core.policy import DAY
from gpuladder.core.records import Machine, Status
from gpuladder.lanes.vast.cards import card_of
from gpuladder.lanes.vast.label import Label

_DOCKER_ERROR = re.compile("OCI runtime|Error response from daemon|docker_build\\(\\) error", re.IGNORECASE)
_GB_PER_GIB = 2**30 / 1e9


class Reply(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, hide_input_in_errors=True, str_strip_whitespace=True)


class _Hardware(Reply):
    """What an offer and an instance share. Prices are in dollars an hour, and those of traffic for each GB."""

    id: int
    machine_id: int = 0
    gpu_name: str = ""
    num_gpus: int = 0
    gpu_ram: float = 0
    dph_base: float = 0
    dph_total: float = 0
    inet_down_cost: float = 0
    inet_up_cost: float = 0
    min_bid: float = 0
    end_date: float = 0

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, row: Any) -> Any:
        return {key: value for key, value in row.items() if value is not None} if isinstance(row, dict) else row

    @property
    def disk_price(self) -> float:
        return round(max(0, self.dph_total - self.dph_base), 4)

    @property
    def price_per_gib_in(self) -> float:
        return round(self.inet_down_cost * _GB_PER_GIB, 6)

    @property
    def price_per_gib_out(self) -> float:
        return round(self.inet_up_cost * _GB_PER_GIB, 6)


class Offer(_Hardware):
    # With no default: an offer that has lost its price must not read as free.
    dph_base: float
    dph_total: float
    # The cores and the memory are the whole host's, of which it gets the share that `cpu_cores_effective` is.
    cpu_cores: float = 0
    cpu_cores_effective: float = 0
    cpu_ram: float = 0
    cuda_max_good: float = 0
    inet_down: float = 0
    reliability: float = 0
    geolocation: str = ""

    @property
    def memory_gb(self) -> float:
        return self.cpu_ram * min(1, self.cpu_cores_effective / (self.cpu_cores or 1)) // 1000


def _ssh_port(ports: Any) -> int | None:
    """`ports` comes in several shapes, and one odd row must not fail the whole list."""
    match ports:
        case int():
            return ports
        case {"22/tcp": [{"HostPort": port}, *_]} if str(port).isdecimal():
            return int(port)
    return None


class Instance(_Hardware):
    label: str = ""
    actual_status: str = ""
    intended_status: str = ""
    # Whether the host has given it its GPUs, and whether it is about to.
    cur_state: str = ""
    next_state: str = ""
    status_msg: str = ""
    is_bid: bool = False
    public_ipaddr: str = ""
    ssh_port_published: Annotated[int | None, BeforeValidator(_ssh_port)] = Field(
        None, validation_alias=AliasChoices("ports", "ssh_port_published")
    )
    start_date: float = 0

    @property
    def is_queued(self) -> bool:
        """It has no GPUs, and will start by itself once they are free."""
        return self.cur_state == "stopped" and "running" in (self.intended_status, self.next_state)

    @property
    def is_offline(self) -> bool:
        return self.actual_status in ("offline", "unknown")

    @property
    def error(self) -> str:
        """Why its container could not be made, in the host's words."""
        has_failed = self.actual_status != "running" and _DOCKER_ERROR.search(self.status_msg)
        return printable(self.status_msg) if has_failed else ""

    def machine(self, now: float) -> Machine:
        label, card = Label.read(self.label), card_of(self.gpu_name, self.gpu_ram)
        status = self._status(label, now)
        port = self.ssh_port_published if self.actual_status == "running" else None
        started = label.started if label else int(self.start_date)
        return Machine(
            id=str(self.id),
            name=label.name if label else printable(self.label) or f"instance-{self.id}",
            status=status,
            gpu_type=card.name,
            gpu_count=self.num_gpus,
            gpu_memory_gb=card.memory_gb,
            cost_per_hour=round(self.dph_base, 4),
            disk_cost_per_hour=self.disk_price,
            running_disk_cost_per_hour=self.disk_price,
            marker=label.marker if label else None,
            host=(self.public_ipaddr or None) if port else None,
            port=port,
            # With no start known, work that was saved before an earlier stop is not taken to be all that it holds.
            started=0 if status == "stopped" and label and not label.knows_last_start else started,
            host_ends=int(self.end_date) or None,
            waiting=self._waiting(status, label),
            options={"host": str(self.machine_id)},
        )

    def _status(self, label: Label | None, now: float) -> Status:
        if self.is_offline and self.intended_status != "stopped":
            return "running"
        if "stopped" in (self.intended_status, self.cur_state):
            return "stopping" if self.actual_status in ("running", "frozen", "rebooting") else "stopped"
        if self.actual_status == "running":
            return "running"
        # Until its container runs again, a resumed instance shows how the last one ended.
        has_died = self.actual_status in ("exited", "frozen") and not (label and label.is_resuming(now))
        return "failed" if has_died or self.error else "starting"

    def _waiting(self, status: Status, label: Label | None) -> str | None:
        if self.is_offline and status == "running":
            return "on a host that is offline"
        if self.is_queued:
            return "waiting for its GPUs, and will start and bill once they are free"
        # An outbid instance can look just like one that was stopped.
        if status == "stopped" and self.is_bid and label and not label.tells_of_a_stop:
            return "a stopped bid. If it was outbid it may start and bill unasked, which `gpuladder stop` prevents"
        return None


class Offers(Reply):
    offers: list[Offer]


class InstancePage(Reply):
    instances: list[Instance]
    next_token: str | None = None


class OneInstance(Reply):
    instances: Instance | None


class Outcome(Reply):
    """Any reply, read for whether the call worked."""

    success: bool | None = None
    error: Any = None
    msg: Any = None
    message: Any = None
    detail: Any = None
    new_contract: int | None = None


class User(Reply):
    id: int
    credit: float | None = None
    balance: float | None = None

    @property
    def credit_left(self) -> float | None:
        """None where Vast.ai does not tell. A debt is a negative `balance`."""
        return self.balance if self.credit is None else self.credit + min(0, self.balance or 0)


class Variables(Reply):
    secrets: dict[str, Any]


class _ChargeItem(Reply):
    type: str
    amount: float


class Charge(Reply):
    source: str
    start: float
    end: float
    amount: float
    items: list[_ChargeItem] = []

    def bill(self, since: float) -> Bill:
        """Charges are by the day. Traffic is counted with the disk, since it buys no GPU time either."""
        not_gpus = sum(item.amount for item in self.items if item.type != "gpu")
        return Bill(
            self.source.removeprefix("instance-"), max(self.start, since), self.end + DAY, self.amount, not_gpus
        )


class ChargePage(Reply):
    results: list[Charge]
    next_token: str | None = None


def printable(text: str) -> str:
    """Hosts write some of these texts, so they are kept short and free of a terminal's control characters."""
    return "".join(filter(str.isprintable, " ".join(text.split())))[:300]
