"""The settings that the rules read: which machine to get, what it may cost, and how long it lives."""

from collections.abc import Mapping
from dataclasses import replace
from ipaddress import ip_network
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from gpuladder.core.gpu_choice import GpuChoice, parse_gpu
from gpuladder.core.gpus import NO_GPU, Gpus, card_named
from gpuladder.core.images import parse_image
from gpuladder.core.intents import INTENTS, TRANSLATIONS, Intent, general_gpus, untranslated_gpus
from gpuladder.core.names import DEFAULT_PREFIX, PREFIX_PATTERN
from gpuladder.core.options import (
    AsText,
    Command,
    Composed,
    GpuCount,
    Line,
    Listed,
    Lower,
    Structured,
    Word,
    without_dollar_sign,
)

DAY = 86400
MOST_NODES = 256
# Work of up to this much is cheap to lose, so it may go to a spot machine unasked.
_SHORT_GPU_HOURS = 2

IntentName = Annotated[Word, Lower]
BurnScope = Literal["managed", "all"]


class Policy(Composed):
    """The base of all settings. config/settings.py adds those of the bootstrap, and each lane adds a part."""

    intent: IntentName = Field("eval", description="the kind of work; `gpuladder provision --list-intents`")
    intents: Annotated[Mapping[IntentName, Intent], Structured] = Field({}, description="more intents")
    gpu: Annotated[Line, AsText] | None = Field(
        None, description="in place of the intent's card: `H100`, `H100:2`, `A100,H100`, `40GB+`, `80GB+:4` or `none`"
    )
    cpus: int | None = Field(None, ge=1, le=4096, description="at least this many CPUs")
    memory_gb: float | None = Field(None, gt=0, le=65536, description="at least this much main memory")
    min_compute_capability: float | None = Field(None, gt=0, lt=30, description="skip older cards; bf16 needs 8.0")
    max_price: float | None = Field(
        None,
        ge=0,
        description="dollars an hour for the machine, with its disk and [checkpoint traffic](offers.md#traffic)",
    )
    max_cost: float | None = Field(
        None, gt=0, description="dollars for [a whole run or `make`](make.md#a-budget), with its recoveries"
    )
    order: Annotated[Literal["ladder", "listed", "cheapest"], Lower] = Field(
        "ladder", description="[the order of the lanes](offers.md#the-order): `ladder`, `listed` or `cheapest`"
    )
    volume: Annotated[Line, AsText] | None = Field(
        None, description="[a network volume](offers.md#volumes) for the caches, by name or id"
    )
    image: Annotated[Line, AfterValidator(parse_image)] | None = Field(
        None, description="[a container image](inputs.md#images) for the install and the command to run in"
    )
    gpu_type: Line | None = Field(
        None,
        description="unless `gpu` is set: L4, A100-40, A100, H100, H200, B200, L40S, or a lane's own id for a card",
    )
    gpu_count: GpuCount | None = Field(None, description="on every lane; one that cannot comply is skipped")
    nodes: int = Field(1, ge=1, le=MOST_NODES, description="so many like machines on [one private network](nodes.md)")
    replace_minutes: float = Field(
        5, ge=0, le=1440, description="how long the other nodes are kept while a lost one's replacement is sought"
    )
    min_gpu_memory_gb: float | None = Field(None, gt=0, description="skip cards with less memory")
    hours: float | None = Field(None, gt=0, description="how long the work takes; up to 2 GPU-hours allows spot")
    spot: bool | None = Field(None, description="allow or forbid spot VMs, whatever `hours` says")
    lanes: tuple[str, ...] | None = None
    wait_minutes: float = Field(0, ge=0, le=10080, description="keep walking the ladder this long")
    boot_minutes: float = Field(10, gt=0, le=120, description="how long a machine may take to answer SSH")
    settle_seconds: float = Field(
        30, gt=0, le=600, description="how long to look for a machine after a create whose reply was lost"
    )
    burn_cap: float = Field(
        120, ge=0, description="dollars an hour on a shared account; see [the burn cap](offers.md#limits-on-spending)"
    )
    burn_scope: Annotated[BurnScope, Lower] = Field("managed", description="whose machines count, `managed` or `all`")

    ttl_days: float = Field(3, gt=0, le=365, description="the machine's life, counted from the claim")
    max_ttl_days: float | None = Field(
        None,
        ge=30 / DAY,
        le=366,
        description="when the cloud or cluster itself ends it; unset, the larger of 7 and `ttlDays` + 1",
    )
    grace_minutes: float = Field(10, ge=0, le=1440, description="how long after expiry the watchdog acts")
    guard: Command | None = Field(None, description="a command that must pass before the machine is deleted")
    guard_minutes: float = Field(10, gt=0, le=1440, description="how long the guard may run before it has failed")
    idle_minutes: float | None = Field(None, gt=0, description="stop after this long with no GPU use and no SSH")
    watchdog_seconds: int = Field(10, ge=1, le=60, description="how often the watchdog looks")
    stopped: bool | None = Field(None, description="force the power state")
    ssh_source_ranges: Annotated[tuple[str, ...], Listed] = Field(
        ("0.0.0.0/0",), min_length=1, description="who may reach a VM's SSH port"
    )
    owner: Line = Field("", description="unset, your login name")
    name_prefix: Annotated[str, Lower] = Field(DEFAULT_PREFIX, description="a machine's name is this and its stack's")
    workspace: Line | None = Field(
        None,
        description="absolute, or below the home; unset, `/workspace` in a container and `~/workspace` on a VM",
    )

    @property
    def all_intents(self) -> Mapping[str, Intent]:
        return {**INTENTS, **self.intents}

    @property
    def translations(self) -> dict[str, str]:
        intents = self.all_intents
        return {source: target for source, target in TRANSLATIONS.items() if not intents[source].gpu_type}

    @property
    def ceiling_days(self) -> float:
        """After how many days the cloud or cluster itself ends the machine, in case the watchdog and reaper both
        fail."""
        return self.max_ttl_days or max(7, self.ttl_days + 1)

    @property
    def gpu_choices(self) -> tuple[GpuChoice, ...]:
        """What `gpu` asks for, each with its count. Empty if `gpu` is unset, and the intent decides."""
        if self.gpu is None:
            return ()
        usual = self.gpu_count or untranslated_gpus(self.intent, self.all_intents).count
        return tuple(replace(it, count=usual) if it.count is None else it for it in parse_gpu(self.gpu))

    @property
    def gpu_counts(self) -> tuple[int, ...]:
        """The counts that `gpu` asks for."""
        return tuple(dict.fromkeys(choice.count or 0 for choice in self.gpu_choices))

    @property
    def wants_no_gpu(self) -> bool:
        return self.gpu_counts == (0,)

    @property
    def chooses_by_price(self) -> bool:
        """Whether offers that differ only in price, as in two regions, must be rungs of their own."""
        return self.gpu is not None or self.max_price is not None or self.order == "cheapest"

    def allows_spot(self, gpu_count: int) -> bool:
        is_short = self.hours is not None and self.hours * max(gpu_count, 1) <= _SHORT_GPU_HOURS
        return is_short if self.spot is None else self.spot

    def with_overrides(self, *choices: Gpus | None) -> tuple[Gpus, ...]:
        """The GPUs that a lane would take for the intent, best first, as `gpuType` and `gpuCount` change them.

        `gpu` changes only their counts here. The ranking then compares each offer's card with it."""
        if self.gpu:
            cards = [gpus.card for gpus in choices if gpus]
            return tuple(dict.fromkeys(Gpus(card if n else NO_GPU, n) for card in cards for n in self.gpu_counts))
        if self.gpu_type:
            intents = self.all_intents
            others = intents[self.intent].sized_gpus, general_gpus(self.intent, intents, self.translations)
            usual = next(gpus for gpus in (*choices, *others) if gpus)
            choices = (Gpus(card_named(self.gpu_type), usual.count),)
        return tuple(dict.fromkeys(Gpus(gpus.card, self.gpu_count or gpus.count) for gpus in choices if gpus))

    @field_validator("gpu")
    @classmethod
    def _gpu(cls, text: str | None) -> str | None:
        if text is not None:
            parse_gpu(text)
        return text

    _dollars = field_validator("max_price", "max_cost", mode="before")(without_dollar_sign)

    @field_validator("ssh_source_ranges")
    @classmethod
    def _ranges(cls, ranges: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(str(ip_network(text, strict=False)) for text in ranges)

    @field_validator("name_prefix")
    @classmethod
    def _name_prefix(cls, prefix: str) -> str:
        if not PREFIX_PATTERN.fullmatch(prefix):
            raise ValueError("clouds take a letter and then letters, digits and hyphens; use at most 20")
        return prefix

    @field_validator("workspace")
    @classmethod
    def _workspace(cls, path: str | None) -> str | None:
        if path is None:
            return None
        path = path.removeprefix("~/").rstrip("/")
        if not path or path.startswith("~") or {".", ".."} & set(path.split("/")):
            raise ValueError("name a folder of its own, such as /workspace or ~/workspace")
        return path

    @model_validator(mode="after")
    def _intent_and_lifetime_are_possible(self) -> Self:
        if self.intent not in self.all_intents:
            raise ValueError(f"`intent` is {self.intent!r}; choose from {', '.join(self.all_intents)}")
        if self.ttl_days + self.grace_minutes / 1440 > self.ceiling_days:
            raise ValueError(
                f"`ttlDays` ({self.ttl_days:g}) plus `graceMinutes` ({self.grace_minutes:g}) must fall "
                f"before `maxTtlDays` ({self.ceiling_days:g})"
            )
        return self
