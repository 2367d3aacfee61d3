"""The sections of a scenario that belong to no one cloud, and the base of each cloud's own."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator
from pydantic.alias_generators import to_camel

from sandbox.situations import TRANSPORT_ANSWERS, Situation


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=to_camel)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, dict):
            keys = [to_camel(name) for name in cls.model_fields]
            for key in given:
                require_choice("key", key, keys)
        return given


def require_choice(what: str, value: object, choices: list[str]) -> None:
    if value not in choices:
        raise ValueError(f"unknown {what} {value!r}; choose from {', '.join(choices)}")


class RawAnswer(Section):
    status: int = Field(ge=200, le=599)
    body: Any = None
    headers: dict[str, str] = {}


class Fault(Section):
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


class Lane(Section):
    # The section's key in a scenario, and the operations and answers that its faults may name.
    key: ClassVar[str]
    operations: ClassVar[tuple[str, ...]]
    recorded_answers: ClassVar[Mapping[str, Situation]]

    stock: list[str] = ["*"]
    faults: list[Fault] = []
    latency_ms: NonNegativeFloat = 0
    boot_seconds: NonNegativeFloat = 0
    delete_seconds: NonNegativeFloat = 0
    bad_hosts: NonNegativeInt = 0
    clock_ahead_seconds: float = 0

    def in_stock(self, *names: str) -> bool:
        return any(fnmatchcase(name, pattern) for name in names for pattern in self.stock)

    @model_validator(mode="after")
    def _faults_are_known(self) -> Self:
        for fault in self.faults:
            if not any(fnmatchcase(name, fault.operation) for name in self.operations):
                require_choice("operation", fault.operation, ["*", *self.operations])
            if isinstance(fault.answer, str):
                require_choice("situation", fault.answer, [*self.recorded_answers, *TRANSPORT_ANSWERS])
        return self


class Git(Section):
    reject_credentials: bool = False
    reject_machines: bool = False
    public: bool = False
    deploy_keys_disabled: bool = False
    enterprise: bool = False


class Machines(Section):
    # What nvidia-smi reports, where that differs from what was rented.
    gpu_count: NonNegativeInt | None = None
    gpu_memory_mib: NonNegativeInt | None = None
    gpu_utilization: int = Field(default=0, ge=0, le=100)
    # Members of groups whose bootstrap fails, counted from 0 in the order in which the sandbox makes them.
    broken_members: list[NonNegativeInt] = []
    # False gives members loopback addresses, as where the sandbox has no privilege.
    namespaces: bool = True


class SharedSections(Section):
    git: Git = Git()
    machines: Machines = Machines()
