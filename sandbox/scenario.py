"""A scenario: what the clouds have in stock, who else uses them, and how they fail."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, Self, get_args

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel

from sandbox.gce.catalog import QUOTA_METRICS, SHAPES, ZONES
from sandbox.runpod.catalog import DATA_CENTER, DATA_CENTERS
from sandbox.situations import OPERATIONS, TRANSPORT_ANSWERS, situations


class ScenarioError(ValueError):
    """A scenario that cannot be used, with the reason."""


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=to_camel)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, dict):
            keys = [to_camel(name) for name in cls.model_fields]
            for key in given:
                _require_choice("key", key, keys)
        return given


def _require_choice(what: str, value: object, choices: list[str]) -> None:
    if value not in choices:
        raise ValueError(f"unknown {what} {value!r}; choose from {', '.join(choices)}")


class RawAnswer(_Section):
    status: int = Field(ge=200, le=599)
    body: Any = None
    headers: dict[str, str] = {}


class Fault(_Section):
    operation: str
    answer: str | RawAnswer | None = None
    times: PositiveInt | None = None
    skip: NonNegativeInt = 0
    applied: bool = False
    delay_seconds: NonNegativeFloat = 0
    caller: Literal["user", "pod", "plugin"] | None = None

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if self.answer is None and not self.delay_seconds:
            raise ValueError("a fault needs an answer or delaySeconds")
        return self


class Lane(_Section):
    stock: list[str] = ["*"]
    faults: list[Fault] = []
    latency_ms: NonNegativeFloat = 0
    boot_seconds: NonNegativeFloat = 0
    delete_seconds: NonNegativeFloat = 0
    bad_hosts: NonNegativeInt = 0
    clock_ahead_seconds: float = 0

    def in_stock(self, *names: str) -> bool:
        return any(fnmatchcase(name, pattern) for name in names for pattern in self.stock)

    def _check_faults(self, lane: str) -> None:
        for fault in self.faults:
            if not any(fnmatchcase(name, fault.operation) for name in OPERATIONS[lane]):
                _require_choice("operation", fault.operation, ["*", *OPERATIONS[lane]])
            if isinstance(fault.answer, str):
                _require_choice("situation", fault.answer, [*situations(lane), *TRANSPORT_ANSWERS])


class SeededPod(_Section):
    name: str
    id: str | None = None
    copies: PositiveInt = 1
    cost_per_hr: NonNegativeFloat | None = None
    status: Literal["CREATED", "RUNNING", "RESTARTING", "PAUSED", "EXITED", "DEAD", "TERMINATED"] = "RUNNING"
    env: dict[str, str] = {}
    gpu_count: NonNegativeInt = 1
    gpu_type_id: str = "NVIDIA H100 80GB HBM3"

    @model_validator(mode="after")
    def _ids_differ(self) -> Self:
        if self.id and self.copies > 1 and "{n}" not in self.id:
            raise ValueError("an id shared by several copies needs {n} in it")
        return self


class SeededVolume(_Section):
    id: str = Field(pattern=r"^\w+$")
    name: str
    size: int = Field(default=100, ge=10, le=4096)
    data_center: str = DATA_CENTER

    @model_validator(mode="after")
    def _exists(self) -> Self:
        _require_choice("data center", self.data_center, [place for place, kinds in DATA_CENTERS.items() if kinds])
        return self


Scope = Literal[
    "pods:read", "pods:write", "catalog:read", "billing:read", "account:read", "volumes:read", "volumes:write"
]


class RunPod(Lane):
    pods: list[SeededPod] = []
    list_delay_seconds: NonNegativeFloat = 0
    ssh_delay_seconds: NonNegativeFloat = 0
    stale_reads: NonNegativeInt = 2
    graphql_retired: bool = False
    graphql_lacks: list[str] = []
    balance: float = 100_000
    billing_mode: Literal["PREPAID", "POSTPAID"] = "PREPAID"
    scopes: list[Scope] = list(get_args(Scope))
    quota_per_minute: PositiveInt | None = None
    page_size: int = Field(default=1000, ge=1, le=1000)
    community_public_ip: bool = True
    image_entrypoint: list[str] = []
    image_env: dict[str, str] = {}
    volumes: list[SeededVolume] = []
    create_price_factor: NonNegativeFloat = 1

    @model_validator(mode="after")
    def _faults_are_known(self) -> Self:
        self._check_faults("runpod")
        return self


class SeededInstance(_Section):
    name: str
    zone: str = "us-central1-a"
    id: str | int | None = None
    labels: dict[str, str] = {}
    machine_type: str = "a2-ultragpu-1g"
    status: Literal["PROVISIONING", "STAGING", "RUNNING", "STOPPING", "SUSPENDED", "TERMINATED"] = "RUNNING"

    @model_validator(mode="after")
    def _exists(self) -> Self:
        _require_choice("zone", self.zone, ZONES)
        _require_choice("machine type", self.machine_type, list(SHAPES))
        return self


class SeededFirewall(_Section):
    name: str
    target_tags: list[str] = []


class Gcp(Lane):
    instances: list[SeededInstance] = []
    firewalls: list[SeededFirewall] = []
    quotas: dict[str, NonNegativeFloat] = {}
    operation_seconds: NonNegativeFloat = 0.02
    startup_script_seconds: NonNegativeFloat = 0
    default_allow_ssh: bool = False
    project_ssh_keys: list[str] = []
    denied_permissions: dict[str, list[str]] = {}
    billing_api_enabled: bool = True
    sku_page_size: int = Field(default=5000, ge=1, le=5000)

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        self._check_faults("gcp")
        for metric in self.quotas:
            _require_choice("quota metric", metric, QUOTA_METRICS)
        return self


class Git(_Section):
    reject_credentials: bool = False
    reject_machines: bool = False
    public: bool = False
    deploy_keys_disabled: bool = False
    enterprise: bool = False


class Machines(_Section):
    """What nvidia-smi reports, where that differs from what was rented."""

    gpu_count: NonNegativeInt | None = None
    gpu_memory_mib: NonNegativeInt | None = None
    gpu_utilization: int = Field(default=0, ge=0, le=100)


class Scenario(_Section):
    gcp: Gcp = Gcp()
    runpod: RunPod = RunPod()
    git: Git = Git()
    machines: Machines = Machines()


def parse_scenario(document: object, source: str = "scenario") -> Scenario:
    try:
        return Scenario.model_validate({} if document is None else document)
    except ValidationError as error:
        problems = [
            ": ".join(filter(None, [".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")]))
            for e in error.errors()
        ]
        raise ScenarioError(f"{source}: {'; '.join(problems)}") from None


def load_scenario(path: Path | str) -> Scenario:
    try:
        document = yaml.safe_load(Path(path).read_text(encoding="utf-8"))
    except (OSError, UnicodeDecodeError, yaml.YAMLError) as error:
        raise ScenarioError(f"{path}: {error}") from None
    return parse_scenario(document, str(path))
