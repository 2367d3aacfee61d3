"""The values that pass between layers. Most are saved in stack state, so they are a stored format."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from gpuladder.core.images import ImageName

# The prefix of a machine whose claim records no name. It is part of the stored format, whatever the default becomes.
_FIRST_PREFIX = "epm-"

FORMAT = 1
_PRICES_OF_A_MACHINE = ("price", "disk_price", "traffic_price", "input_cost", "whole_price")

# A machine that has failed runs nothing, yet holds its GPUs and bills.
Status = Literal["starting", "running", "failed", "stopping", "stopped"]
Stock = Literal["none", "low", "medium", "high"]


def node_name(name: str, rank: int) -> str:
    """What a member of the group with that name is called."""
    return f"{name}-node{rank}"


class Record(BaseModel):
    """Frozen, camelCase on the wire, and tolerant of keys that it does not know."""

    model_config = ConfigDict(
        frozen=True,
        alias_generator=to_camel,
        validate_by_name=True,
        defer_build=True,
        hide_input_in_errors=True,
    )

    def dump(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class Site(Record):
    """One place that can hold machines, such as a cloud's project or account, or a login on a cluster."""

    key: str
    lane: str
    access: dict[str, str] = {}
    # The account or host key that the site showed when the lease first recorded it.
    identity: dict[str, str] = {}
    # Set where it is one of many in the same account.
    is_region: bool | None = None

    def reached_as(self, current: "tuple[Site, ...]") -> "Site":
        """This saved site, with the access details that the settings give now, such as a key file's new path."""
        access = next((site.access for site in current if site.key == self.key), self.access)
        return self.model_copy(update={"access": access})


class Rung(Record):
    """One offer on the ladder: a number of GPUs of one type, on one site, at one price."""

    name: str
    lane: str
    site: str = ""
    zones: tuple[str, ...] = ("",)
    gpu_type: str = ""
    gpu_count: int = 0
    gpu_memory_gb: float | None = None
    # The least that its machine has. None where the lane cannot tell.
    cpus: int | None = None
    memory_gb: float | None = None
    # The newest CUDA that its image has or allows, such as 12.8.
    cuda: str | None = None
    # Dollars an hour without the disk, as the cloud prices the machine. Where zones differ, it is the highest.
    price: float | None = None
    disk_price: float = 0
    # Dollars an hour for checkpoints that leave its cloud: the budget to which they are spaced, or, where the user has
    # fixed their interval, the price of each GiB of checkpoint.
    traffic_price: float = 0
    traffic_price_per_gib: float = 0
    # Dollars for each GiB that its machine receives and sends, where each offer has prices of its own.
    price_per_gib_in: float | None = None
    price_per_gib_out: float | None = None
    bandwidth_mbps: float | None = None
    # Dollars, once, to fetch the job's inputs, whoever bills them.
    input_cost: float | None = None
    # Dollars an hour with all of the job's expected traffic, where that costs anything.
    whole_price: float | None = None
    # When the lane's catalog gave those prices.
    priced_at: int | None = None
    # A hint that reserves nothing. None where the lane does not tell.
    stock: Stock | None = None
    # Whatever else tells it apart, such as a machine type and its zones.
    detail: str = ""
    # Whether trying it counts against the day's cap on attempts.
    metered: bool = False
    # Why it is not tried.
    skip: str | None = None
    options: dict[str, str] = {}
    # Set for a group. Its prices are then those of all its nodes, and its hardware is that of each.
    nodes: int | None = None

    def for_nodes(self, nodes: int) -> "Rung":
        """The same offer for so many machines. For one it is no group's."""
        factor, prices = nodes / (self.nodes or 1), {name: getattr(self, name) for name in _PRICES_OF_A_MACHINE}
        scaled = {name: round(price * factor, 6) for name, price in prices.items() if price}
        return self.model_copy(update=scaled | {"nodes": nodes if nodes > 1 else None})

    @property
    def price_with_disk(self) -> float | None:
        return None if self.price is None else round(self.price + self.disk_price, 4)

    @property
    def full_price(self) -> float | None:
        return None if self.price is None else round(self.price + self.disk_price + self.traffic_price, 4)

    @property
    def ranking_price(self) -> float | None:
        return self.whole_price or self.full_price


class Offers(Record):
    """What one site offers now."""

    rungs: tuple[Rung, ...]
    # Where the prices are from, and how old they are.
    note: str = ""
    # Whether they are old, because the catalog could not be asked.
    is_fallback: bool = False


class Volume(Record):
    """Storage that outlives the machines that use it."""

    id: str
    name: str
    size_gb: int
    data_center: str
    cost_per_month: float


class Marker(Record):
    """What every machine of ours carries, in whatever its cloud offers: labels, variables or a comment."""

    format: int = FORMAT
    token: str
    stack: str = ""
    # Tells apart the components of one stack. gpuladder's own program has one machine a stack, and leaves it out.
    component: str | None = None
    owner: str = ""
    rung: str = ""
    claimed: int = 0
    expires: int = 0
    # On a machine that carries on a lost one's run: when that one was claimed.
    since: int | None = None
    # Set where `maxCost` and not `ttlDays` has fixed `expires`: when it must stop, even if its run is still saving.
    cutoff: int | None = None
    # On a member of a group: how many nodes that has, and when its first members were claimed.
    nodes: int | None = None
    group: int | None = None

    @property
    def life_start(self) -> int:
        """What `ttlDays` counts from."""
        return self.since or self.claimed

    def fields(self, prefix: str = "") -> dict[str, str]:
        return {prefix + key: str(value) for key, value in self.dump().items()}

    @classmethod
    def read(cls, fields: dict[str, str], prefix: str = "") -> "Marker | None":
        """Fields that someone has made invalid are dropped. With no token, there is no marker."""
        found = {
            key: value
            for key, info in cls.model_fields.items()
            if (value := fields.get(prefix + key)) and (info.annotation not in (int, int | None) or value.isdecimal())
        }
        return cls.model_validate(found) if "token" in found else None


class Machine(Record):
    """A machine as the cloud's API reports it."""

    id: str
    name: str
    status: Status
    zone: str = ""
    gpu_type: str = ""
    gpu_count: int = 0
    gpu_memory_gb: float | None = None
    # Given where the rung could not say, because its site had yet to be asked.
    cpus: int | None = None
    memory_gb: float | None = None
    cost_per_hour: float | None = None
    # What it still costs when stopped.
    disk_cost_per_hour: float = 0
    # What its disks add to `cost_per_hour` while it runs.
    running_disk_cost_per_hour: float = 0
    # The network volume that it has, by id.
    volume: str | None = None
    # True where no disk of its own would outlive a stop.
    stop_erases: bool = False
    marker: Marker | None = None
    host: str | None = None
    port: int | None = None
    # When it last started, which tells one boot from the next.
    started: int = 0
    # When it last stopped, where the cloud tells.
    stopped_at: int | None = None
    # When the cloud itself will end it, and how long a fresh start may run.
    ceiling: int | None = None
    run_limit: int | None = None
    # When its host takes it back, stopped or not. It cannot start after that, and its disk may be deleted.
    host_ends: int | None = None
    # True where the cloud confirms that it has not run yet, so that there can be no work on it.
    never_ran: bool = False
    # Why it has not started yet, and when it is expected to, where its site tells. On one that is stopped, it means
    # that the cloud will start it unasked.
    waiting: str | None = None
    # Whatever else its lane needs to know of it.
    options: dict[str, str] | None = None
    # On a member of a group, each once its cloud tells. The head has rank 0.
    rank: int | None = None
    private_ip: str | None = None
    # What joins it to the others, in a few words for the user.
    interconnect: str | None = None
    # Set on a group, which the rules take for one machine: those of its members that exist. core/groups.py makes it.
    members: "tuple[Machine, ...] | None" = None

    @property
    def name_of_the_whole(self) -> str:
        """For a member, its group's."""
        return self.name if self.rank is None else self.name.removesuffix(node_name("", self.rank))

    def node(self, rank: int) -> "Machine | None":
        """The member that has this rank now. A machine that is no group is its own head."""
        if self.members is None:
            return None if rank else self
        return next((it for it in reversed(self.members) if it.rank == rank), None)

    @property
    def nodes(self) -> "list[Machine]":
        """By rank, without the members that others have replaced."""
        by_rank = {it.rank: it for it in self.members or (self,)}
        return [by_rank[rank] for rank in sorted(by_rank, key=lambda rank: rank or 0)]

    @property
    def node_count(self) -> int:
        """How many it should have."""
        return (self.members and self.marker and self.marker.nodes) or 1

    @property
    def is_whole(self) -> bool:
        """Whether every node is running or starting."""
        return sum(it.status in ("starting", "running") for it in self.nodes) == self.node_count

    @property
    def has_replacements(self) -> bool:
        """Such a group has a new id, though some of its members were handed over under the old one."""
        return bool(self.members and self.marker and self.marker.group != self.marker.claimed)

    @property
    def token(self) -> str | None:
        return self.marker.token if self.marker else None

    @property
    def active(self) -> bool:
        """Whether it bills for its GPUs."""
        return self.status in ("starting", "running", "failed")

    @property
    def needs_starting(self) -> bool:
        return any(it.status in ("stopped", "failed") for it in self.nodes)

    @property
    def label(self) -> str:
        return f"{self.name} ({self.id})"


class GpuUse(Record):
    """Of one card, at one moment."""

    # None on a MIG slice, which does not tell.
    percent: int | None
    used_mib: int
    total_mib: int


class Address(Record):
    """How to run a command on a machine."""

    host: str
    # With `own_ssh`, a port of 0 and an empty user are left to the user's SSH configuration.
    port: int
    user: str
    # None until one is pinned. With `own_ssh`, an empty one is left to the user's known hosts.
    host_key: str | None = None
    # Set on a computer that is only borrowed. We log in as the user, and `enter` is the prefix that leads to our part.
    key_file: str | None = None
    enter: str = ""
    # In place of `enter` for a command that downloads, where the machine itself may have no internet.
    enter_to_install: str | None = None
    # Whether to log in as the user's own `ssh` does, with its configuration, agent and open connections.
    own_ssh: bool | None = None

    @property
    def for_installing(self) -> "Address":
        return self.model_copy(update={"enter": self.enter_to_install or self.enter})

    def inside(self, command: str) -> str:
        """The command line that runs `command` on the machine itself."""
        return f"{self.enter} {command}".lstrip()

    def without_user_env(self, command: str) -> str:
        """As `inside`, but the machine's session.sh leaves out the user's .env. For gpuladder's own scripts."""
        return self.inside(f"GPULADDER_STEP=1 {command}")


class Attempt(Record):
    """What came of trying one rung in one zone."""

    rung: str
    zone: str = ""
    outcome: str
    detail: str = ""
    seconds: float = 0


class Selection(Record):
    """How the machine was chosen."""

    intent: str
    translated_intent: str | None = None
    attempts: tuple[Attempt, ...] = ()


class RegistryLogin(Record):
    username: str
    password: str = Field(repr=False)


class PinnedImage(Record):
    # As it was typed, with its digest.
    reference: str
    # Whether it takes the login to pull it.
    is_private: bool = False
    # Whom its containers run as, where that is not root.
    user: str = ""
    # The CUDA that it says it has, such as 12.8.
    cuda: str = ""

    @property
    def name(self) -> ImageName:
        return ImageName.of(self.reference)

    def is_what(self, wanted: str) -> bool:
        """A tag alone stands for whatever it was when this was pinned."""
        other = ImageName.of(wanted)
        return other[:2] == self.name[:2] and (
            other.digest == self.name.digest if other.digest else other.tag == self.name.tag
        )


class Claim(Record):
    """A machine that is ours, and everything that was fixed when we got it."""

    format: int = FORMAT
    site: Site
    machine: Machine
    marker: Marker
    rung: Rung
    user: str
    ssh_port: int = 22
    workspace: str
    # The settings that only a new machine could change.
    shape: dict[str, str] = {}
    selection: Selection
    # Set where it is not the stack's name with `epm-` in front.
    given_name: str | None = None
    image: PinnedImage | None = None
    # For a group: by its id, the user and the workspace of each member. The head's are above too.
    logins: dict[str, tuple[str, str]] | None = None

    def of_member(self, member: Machine) -> "Claim":
        """One member of the group, as if it had been claimed alone."""
        if self.machine.members is None:
            return self
        user, workspace = (self.logins or {}).get(member.id, (self.user, self.workspace))
        marker = member.marker.model_copy(update={"stack": self.marker.stack}) if member.marker else self.marker
        own = {"machine": member, "marker": marker, "rung": self.rung.for_nodes(1), "logins": None}
        name = node_name(self.name, member.rank or 0)
        return self.model_copy(update=own | {"user": user, "workspace": workspace, "given_name": name})

    @property
    def nodes(self) -> "list[Claim]":
        """By rank. A machine that is no group has only itself."""
        return [self.of_member(member) for member in self.machine.nodes]

    @property
    def name(self) -> str:
        """What the user and the SSH config call the machine. The cloud's own name for it may have a suffix."""
        return self.given_name or _FIRST_PREFIX + self.marker.stack

    @property
    def name_of_the_whole(self) -> str:
        """For a member, its group's."""
        return self.name if self.machine.rank is None else self.name.removesuffix(node_name("", self.machine.rank))

    def reached_as(self, current: tuple[Site, ...]) -> "Claim":
        return self.model_copy(update={"site": self.site.reached_as(current)})

    @property
    def cost_per_hour(self) -> float:
        return self.machine.cost_per_hour or self.rung.price or 0.0

    @property
    def price_with_disk(self) -> float:
        return self.cost_per_hour + self.rung.disk_price


class Found(Record):
    """A machine of a stack's as its site shows it now, whether or not a claim of it was saved."""

    site: Site
    machine: Machine
    marker: Marker


class Presence(Record):
    """A claimed machine as last seen. It has an address only once a login has worked on this boot."""

    machine: Machine
    address: Address | None = None
    # For a group, whose address is its head's: each node that existed, by rank.
    members: "tuple[Presence, ...] | None" = None

    @property
    def nodes(self) -> "tuple[Presence, ...]":
        return self.members or (self,)

    def of_member(self, member: Machine) -> "Presence | None":
        return next((it for it in self.nodes if it.machine.id == member.id), None)

    @property
    def is_reached(self) -> bool:
        """Whether a login has worked on every node."""
        return sum(it.address is not None for it in self.nodes) == self.machine.node_count

    @property
    def boot(self) -> str:
        """It changes with any node's."""
        if self.members:
            return " ".join(it.boot for it in self.members)
        return f"{self.machine.id}/{self.machine.started}/{self.address.host_key if self.address else ''}"

    def same_boot(self, live: Machine) -> bool:
        seen = self.machine
        return (seen.id, seen.started, seen.host, seen.port) == (live.id, live.started, live.host, live.port)


class Terms(Record):
    """When a machine expires or counts as idle. The watchdog and the reaper enforce these."""

    machine_id: str = ""
    expires: int
    grace_seconds: int
    idle_seconds: int = 0
    guard_seconds: int = 600


@dataclass(frozen=True)
class WatchdogStart:
    """What a machine's start-up script tells its watchdog."""

    terms: Terms
    guard: str = field(repr=False)
    # The watchdog acts on no earlier expiry than this, which is the claim's.
    earliest: int
    tick_seconds: int
    # Of these terms and those on the machine's disk, the ones with the higher number hold.
    serial: int = 0
    # On a machine that is rented for a run: how long it may go unused before that run has started.
    await_run_seconds: int = 0
    # Without any, it is the CPUs that tell whether the machine is idle.
    has_gpus: bool = True
    # When `maxTtlDays` ends. A machine that cannot stop is deleted then, whatever it holds.
    ceiling: int = 0
    # The marker's, or 0.
    cutoff: int = 0


class LeaseRecord(Record):
    """The token that marks a stack's machines, and every site on which they could be."""

    format: int = FORMAT
    token: str
    stack: str
    component: str | None = None
    owner: str
    public_key: str
    # When a lease that never got a machine may be cleared away.
    expires: int
    settle_seconds: float
    has_settings: bool = False
    sites: tuple[Site, ...] = ()
    # Sites that could not be recorded, and so are not used, with the reason.
    down: dict[str, str] = {}
    deploy_key_repos: tuple[str, ...] = ()
    # The id of a machine that was taken over from a lost state, with terms that this lease never saw.
    adopted: str | None = None
