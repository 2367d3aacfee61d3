"""The `vast` section of a scenario."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from sandbox.sections import Lane, Section
from sandbox.situations import situations
from sandbox.vast.hosts import Host


class SeededInstance(Section):
    """Somebody else's, on the same team account."""

    label: str | None = None
    id: PositiveInt | None = None
    copies: PositiveInt = 1
    status: Literal["running", "stopped"] = "running"
    cost_per_hr: NonNegativeFloat = 2.0
    gpu_count: PositiveInt = 1
    env: dict[str, str] = {}


class Vast(Lane):
    key = "vast"
    operations = (
        *("search", "create", "list", "get", "setState", "delete"),
        *("attachSshKey", "currentUser", "secrets", "charges"),
    )
    recorded_answers = situations("vast")

    # None is the usual market.
    hosts: list[Host] | None = None
    taken_offers: NonNegativeInt = 0
    bad_host_state: Literal["loading", "failed"] = "loading"
    offline: list[str] = []
    outbid_seconds: NonNegativeFloat = 3600
    min_bid_factor: NonNegativeFloat = 1
    instances: list[SeededInstance] = []
    credit: float = 100_000
    account_env: dict[str, str] = {}
    instance_key_sets_label: bool = False
    list_delay_seconds: NonNegativeFloat = 0
    ssh_delay_seconds: NonNegativeFloat = 0
    key_rewrite_seconds: NonNegativeFloat | None = None
    rate_scale: NonNegativeFloat = 0.002
    search_quota: NonNegativeInt | None = None
