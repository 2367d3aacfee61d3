"""What a stack asks of the ladder: the request that the program makes, and the order that the walk is given."""

import math
from dataclasses import dataclass

from pydantic import Field

from gpuladder.core.budget import paid_time
from gpuladder.core.expiry import ceiling_of, expiry_of, terms_of
from gpuladder.core.names import DEFAULT_PREFIX
from gpuladder.core.policy import Policy
from gpuladder.core.records import LeaseRecord, Marker, PinnedImage, Record, RegistryLogin, Rung, Site, WatchdogStart
from gpuladder.core.run_history import LostMachine
from gpuladder.core.traffic import ExpectedTraffic
from gpuladder.core.trust import Needs


class Source(Record):
    """How the bootstrap will get at the code, so that this can be tried before a machine is rented."""

    token: str = Field("", repr=False)
    # Absolute, for `repoAuth: upload`.
    folder: str = ""
    registry_login: RegistryLogin | None = None


class LanePlan(Record):
    """What a claim on one lane will record, whichever of its rungs supplies the machine."""

    # The settings that only a new machine could change, by key.
    fixed_settings: dict[str, str] = {}
    ssh_port: int = 22
    translated_intent: str | None = None


class AttemptCap(Record):
    """How many metered rungs may be tried in one day."""

    count: int
    # The key that sets it, for messages.
    setting: str


class WalkRequest(Record):
    """All that the program knows before there is a lease. It goes to the providers as one JSON document."""

    # Pulumi's name for the stack.
    stack: str
    # Set by a component in somebody's own stack.
    component: str | None = None
    # The machine's name, if `namePrefix` is not the default.
    given_name: str | None = None
    settings: Policy
    sites: tuple[Site, ...]
    # Ranked by the lanes' built-in prices. The placement provider replaces them with rungs at live prices.
    rungs: tuple[Rung, ...]
    # Set where the requirements leave no rung to try.
    why_empty: str | None = None
    lanes: dict[str, LanePlan] = {}
    attempt_cap: AttemptCap | None = None
    # Why no new machine may be rented. A machine that the stack already has is still used. Stored as `objection`.
    settings_error: str | None = Field(None, alias="objection")
    # None where no bootstrap follows.
    source: Source | None = None
    # The placement provider looks it up.
    image: PinnedImage | None = None
    # The fields below are set only for a run.
    # The ids of machines that have our token but that the run has given up. The walk does not adopt them.
    retired: tuple[str, ...] = ()
    # The machines that the run has lost, whose rungs are tried later or not at all.
    lost: tuple[LostMachine, ...] = ()
    # For a replacement machine, when the run's first machine was claimed. Expiry counts from then.
    life_start: int | None = None
    traffic: ExpectedTraffic | None = None
    # Beyond those that the settings show.
    secrets_needed: Needs = {}
    # The machine is wanted for the run alone.
    only_for_run: bool = False

    @property
    def machine_name(self) -> str:
        return self.given_name or DEFAULT_PREFIX + self.stack

    def to_json(self) -> str:
        # Only the given settings are saved, so that a default changed by an upgrade is not taken for the user's change.
        return self.model_dump_json(by_alias=True, exclude_unset=True)


@dataclass(frozen=True)
class Order:
    """A request together with its lease: all that a lane needs in order to create a machine."""

    request: WalkRequest
    lease: LeaseRecord
    private_key: str

    def __repr__(self) -> str:
        return f"Order({self.request.stack})"

    @property
    def settings(self) -> Policy:
        return self.request.settings

    @property
    def token(self) -> str:
        return self.lease.token

    def watchdog_start(self, marker: Marker) -> WatchdogStart:
        settings = self.settings
        terms, guard = terms_of(marker, settings), settings.guard or ""
        await_run_seconds = (
            math.ceil((settings.boot_minutes + settings.grace_minutes) * 60) if self.request.only_for_run else 0
        )
        tick, has_gpus = settings.watchdog_seconds, not settings.wants_no_gpu
        return WatchdogStart(
            terms,
            guard,
            marker.expires,
            tick,
            await_run_seconds=await_run_seconds,
            has_gpus=has_gpus,
            ceiling=ceiling_of(marker, settings),
            cutoff=marker.cutoff or 0,
        )

    def marker(self, rung: Rung, now: float) -> Marker:
        expires, cutoff = expiry_of(self.request.life_start or int(now), self.settings), None
        if self.settings.max_cost and rung.full_price:
            paid = paid_time(self.settings.max_cost - (rung.input_cost or 0), rung.full_price, self.settings)
            if now + paid.work < expires:
                expires, cutoff = int(now + paid.work), int(now + paid.cutoff)
        return Marker(
            token=self.token,
            stack=self.request.stack,
            component=self.lease.component,
            owner=self.lease.owner,
            rung=rung.name,
            claimed=int(now),
            expires=expires,
            cutoff=cutoff,
            since=self.request.life_start,
            nodes=rung.nodes,
            group=int(now) if rung.nodes else None,
        )
