"""What each kind of work needs, and how a GCP-only intent reaches RunPod."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field, model_validator

from gpuladder.core.gpus import SHAPES, Card, Shape, card_named
from gpuladder.core.options import GpuCount, Line, Lower, Options


class Intent(Options):
    gcp_machine_type: Annotated[str, Lower] | None = None
    allow_a100_40: bool = Field(False, alias="allowA100_40")
    # What it gets on RunPod.
    gpu_type: Line | None = None
    gpu_count: GpuCount = 1

    @model_validator(mode="after")
    def _names_hardware(self) -> Self:
        if self.gcp_machine_type is None and self.gpu_type is None:
            raise ValueError("give gcpMachineType, gpuType (for RunPod) or both")
        if self.gcp_machine_type is not None and self.gcp_machine_type not in SHAPES:
            raise ValueError(f"gcpMachineType must be one of {', '.join(SHAPES)}")
        return self

    @property
    def shape(self) -> Shape | None:
        return SHAPES[self.gcp_machine_type] if self.gcp_machine_type else None


def _row(gcp: str | None, a100_40: bool, gpu: str | None = None, count: int = 1) -> Intent:
    return Intent.model_construct(gcp_machine_type=gcp, allow_a100_40=a100_40, gpu_type=gpu, gpu_count=count)


INTENTS = {
    "eval": _row("g2-standard-4", True, "H100"),
    "debug": _row("g2-standard-4", True, "H100"),
    "lora-7b": _row("a2-ultragpu-1g", True, "H100"),
    "lora": _row("a2-ultragpu-1g", True),
    "capture-7b": _row("a2-ultragpu-1g", True),
    "ft-7b": _row("a2-ultragpu-4g", False, "H100", 4),
    "lora-7b-h100": _row("a3-highgpu-1g", False),
    # Not translated to eval: one GPU would break two-way sharding.
    "eval-h100": _row("a3-highgpu-2g", False, "H100", 2),
    "sweep-8g-a100": _row("a2-ultragpu-8g", False, "A100", 8),
    "sweep-8g-h100": _row("a3-highgpu-8g", False, "H100", 8),
    "inf-70b": _row(None, False, "H100", 8),
    "ft-70b": _row(None, False, "H200", 8),
}

TRANSLATIONS = {"lora": "lora-7b", "capture-7b": "eval", "lora-7b-h100": "lora-7b"}


@dataclass(frozen=True)
class Gpus:
    card: Card
    count: int

    def __str__(self) -> str:
        return f"{self.count} x {self.card.name}"


def on_runpod(name: str, intents: Mapping[str, Intent], translations: Mapping[str, str]) -> Gpus | None:
    row = intents[translations.get(name, name)]
    return Gpus(card_named(row.gpu_type), row.gpu_count) if row.gpu_type else None


def untranslated(name: str, intents: Mapping[str, Intent]) -> Gpus:
    shape = intents[name].shape
    asked = Gpus(shape.card, shape.count) if shape else on_runpod(name, intents, {})
    assert asked is not None
    return asked


def translation_fault(source: str, target: str, intents: Mapping[str, Intent]) -> str | None:
    """Why `source` may not run as `target`: a translation never adds GPUs and never lowers their memory.

    Only RunPod knows the memory of a card outside our table, so its lane makes that part of the check again."""
    for name in (source, target):
        if name not in intents:
            return f"{name!r} is no intent; choose from {', '.join(intents)}"
    given = on_runpod(target, intents, {})
    if given is None:
        return f"{target!r} has no RunPod GPU itself"
    asked = untranslated(source, intents)
    if given.count > asked.count:
        return f"it would add GPUs ({asked} to {given})"
    if given.card.memory_gb and given.card.memory_gb < (asked.card.memory_gb or 0):
        return f"it would lower the memory per GPU ({asked} to {given})"
    return None
