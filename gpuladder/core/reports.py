"""What the API returns. Each is frozen, and `--json` prints its fields in camelCase."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import Field

from gpuladder.core.pinned_inputs import PinnedInput
from gpuladder.core.policy import BurnScope
from gpuladder.core.records import GpuUse, Record, Rung, Status, Stock, Volume
from gpuladder.core.run_status import RunStatus

# What a machine's cloud says of it. "unknown" is where the cloud could not be asked.
State = Status | Literal["gone", "unknown"]
CostKey = Literal["owner", "name", "lane", "day"]


class MachineState(Record):
    """From `stop`, `terminate` and `refresh`."""

    name: str
    state: State
    expires_at: datetime | None = None
    ready: bool | None = None


class MachineStates(Record):
    """From `stop`, `extend` and `terminate` on a family."""

    machines: tuple[MachineState, ...]


class Synced(Record):
    name: str
    # How many files.
    written: int
    deleted: int
    nodes: int = 1


class Pushed(Record):
    name: str
    input: PinnedInput
    # How much of it the machine did not have. For a group, that is of the node which lacked the most.
    bytes_moved: int
    nodes: int = 1


class RunStatuses(Record):
    runs: tuple[RunStatus, ...]


class Pulled(Record):
    name: str
    folder: Path
    # How many are in the folder and verified now, and their size.
    files: int
    bytes: int
    # None for a stack that has no run.
    run: RunStatus | None


class NewBranch(Record):
    # The checkout, or a submodule of it.
    repository: Path
    name: str
    # False where the commits that it builds on could not be had, so that it is one commit with all the files.
    has_history: bool


class PulledBranch(Record):
    name: str
    # The one that was asked for, and one for each other branch or stash that had commits of its own.
    branches: tuple[NewBranch, ...]
    # How many files that git ignores, or that are too large for it, came too, and where they are.
    files: int
    folder: Path | None


class AllPulled(Record):
    pulls: tuple[Pulled, ...]


class ListedNode(Record):
    """One member of a group."""

    rank: int
    name: str
    machine_id: str
    state: State
    private_ip: str | None
    cost_per_hour: float


class ListedMachine(Record):
    name: str
    stack: str
    machine_id: str
    lane: str
    owner: str
    state: State
    # It has gpuladder's marker, but no stack in this backend.
    orphan: bool
    gpu_type: str
    gpu_count: int
    age_seconds: int
    expires_at: datetime | None
    seconds_left: int | None
    cost_per_hour: float
    # An estimate, with stopped hours at the disk's price.
    cost_so_far: float
    # What it costs while it is stopped.
    disk_cost_per_hour: float = 0
    # When its host takes it back, with its disk.
    host_ends_at: datetime | None = None
    # For one that is queued: why, and when it is expected to start.
    waiting: str | None = None
    # Whether the user owns it.
    mine: bool = False
    # Where that was asked for, and the machine could be asked.
    gpu_use: tuple[GpuUse, ...] = ()
    # For a group, `gpu_count` is that of each node, and the costs are those of all.
    nodes: int = 1
    nodes_up: int = 0
    interconnect: str = ""
    # Those that exist, with any that was replaced and still has its disk. One machine has none.
    members: tuple[ListedNode, ...] = ()


class DeletedOrphan(ListedMachine):
    # False after a dry run.
    deleted: bool


class AccountBurn(Record):
    """What a shared account costs an hour, in dollars."""

    lane_title: str = Field(exclude=True)
    noun: str = Field(exclude=True)
    # The part that counts against the cap.
    counted: float = Field(exclude=True)
    managed: float
    foreign: float
    foreign_pods: int
    cap: float
    scope: BurnScope


class ListedVolume(Volume):
    # The names of the machines that have it, whoever's they are.
    machines: tuple[str, ...]


class VolumeListing(Record):
    volumes: tuple[ListedVolume, ...]
    cost_per_month: float


class VolumeDeleted(Volume):
    deleted: bool = True


class CostRow(Record):
    # An owner, a machine's name, a lane, or a day in UTC.
    key: str
    # How long the machines ran, and for how long they were stopped.
    hours: float
    dollars: float
    stopped_hours: float
    # False only where every dollar is from the cloud's own bill.
    estimated: bool


class CostReport(Record):
    total: float
    # The dearest first, or by day the earliest.
    rows: tuple[CostRow, ...]
    estimated: bool
    by: CostKey
    since: datetime | None


class Listing(Record):
    machines: tuple[ListedMachine, ...]
    # Of each account that has a burn cap, in the order of the lanes, and of the last of those.
    burns: tuple[AccountBurn, ...] = ()
    burn: AccountBurn | None
    # Why any stack or site could not be asked.
    errors: Mapping[str, str]
    # The account's, once any has been seen from here.
    volumes: tuple[ListedVolume, ...] = ()


class ReapedStack(Record):
    stack: str
    action: Literal[
        "destroyed",
        "would-destroy",
        "kept",
        "guarded",
        "locked",
        "failed",
        "recovered",
        "would-recover",
        "released",
        "would-release",
        "advanced",
        "would-advance",
    ]
    detail: str


class ReapReport(Record):
    # Those that had expired or whose run needed seeing to, of the `checked` that have a lease.
    stacks: tuple[ReapedStack, ...]
    checked: int = Field(exclude=True)
    orphans: tuple[ListedMachine, ...]
    errors: Mapping[str, str]
    dry_run: bool


class MachineCheck(Record):
    name: str
    state: State
    machine_id: str | None = None
    expires_at: datetime | None = None
    ok: bool
    detail: str


class MachineChecks(Record):
    """From `health` and `keys`."""

    ok: bool
    machines: tuple[MachineCheck, ...]


class DoctorCheck(Record):
    check: str
    ok: bool
    warning: bool
    detail: str


class DoctorReport(Record):
    ok: bool
    checks: tuple[DoctorCheck, ...]


class PlannedRung(Rung):
    note: str


class Plan(Record):
    """The ladder that `provision` would walk, in order."""

    rungs: tuple[PlannedRung, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    # How long the machine would live.
    hours: float = 0


class Offer(Record):
    lane: str
    rung: str
    gpu_type: str
    gpu_count: int
    # With several, the hardware is that of each node, and the prices are those of all.
    nodes: int = 1
    # Of each GPU.
    gpu_memory_gb: float | None
    cpus: int | None
    memory_gb: float | None
    # With the disk, whose part of it is given too, and with the budget for checkpoint traffic.
    price_per_hour: float | None
    disk_price_per_hour: float | None
    cost_until_expiry: float | None
    # With all the traffic that is expected. The offers are ordered by this.
    whole_price_per_hour: float | None = None
    priced_at: datetime | None
    stock: Stock | None
    detail: str
    # Why it would not be tried.
    skipped: str | None


class OfferListing(Record):
    """In the order in which they would be tried."""

    offers: tuple[Offer, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    # For the table that a plan shows too.
    rungs: tuple[Rung, ...] = Field(exclude=True)
    hours: float = Field(exclude=True)


class IntentInfo(Record):
    intent: str
    # By lane, the GPUs that it gets there, if any.
    gpus: Mapping[str, str | None]
    # What else the lanes say of it, such as a machine type.
    details: Mapping[str, str | None]
    translated_intent: str | None


class Intents(Record):
    intents: tuple[IntentInfo, ...]
    # By lane, as a person writes it.
    lane_titles: Mapping[str, str]


class SshInclude(Record):
    """The line that makes plain `ssh epm-issue-156` work, and the file at whose top it belongs."""

    line: str
    path: Path
    installed: bool


class TimerStatus(Record):
    # Whether the scheduler has it now.
    installed: bool
    # "systemd", "launchd" or "cron". It is empty if none was ever installed.
    scheduler: str = ""
    every_minutes: int = 0
    last_run_at: datetime | None = None
    last_worked_at: datetime | None = None
    # Why it is not doing its work, if it is not.
    problem: str = ""
    # What its last pass has printed.
    log: str = ""
