"""The settings that the API takes as arguments, and the changes that they make to a stack's config."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, cast

from pydantic.alias_generators import to_camel

from gpuladder.core.errors import SettingsError


class Wanted(TypedDict, total=False):
    """The settings that `provision`, `plan` and `offers` take as arguments. None leaves one as it is."""

    intent: str | None
    ttl_days: float | str | None
    gpu_type: str | None
    gpu_count: int | str | None
    volume_gb: int | str | None
    container_disk_gb: int | str | None
    ref: str | None
    gpu: str | None
    cpus: int | str | None
    memory_gb: float | str | None
    min_compute_capability: float | str | None
    max_price: float | str | None
    order: str | None
    volume: str | None


class RunWanted(Wanted, total=False):
    """The settings that `run` and `sweep` take as arguments as well."""

    outputs: Sequence[str] | None
    checkpoints: Sequence[str] | None
    results: str | None
    env: Mapping[str, object] | None
    max_hours: float | str | None
    keep: bool | None


def changes_for_run(command: str | Sequence[str], wanted: RunWanted) -> dict[str, str | None]:
    given: dict[str, Any] = {name: value for name, value in wanted.items() if value is not None}
    changes = {"run": command if isinstance(command, str) else shlex.join(command)}
    if not changes["run"].strip():
        raise SettingsError("Give the command to run, as in: gpuladder run 156 -- uv run train.py")
    for name in ("outputs", "checkpoints"):
        if paths := given.pop(name, None):
            changes[name] = json.dumps([os.fspath(path) for path in ([paths] if isinstance(paths, str) else paths)])
    if env := given.pop("env", None):
        changes["runEnv"] = json.dumps({name: str(value) for name, value in env.items()})
    changes |= {to_camel(name): str(given.pop(name)) for name in ("results", "max_hours") if name in given}
    changes |= {"keep": str(given.pop("keep")).lower()} if "keep" in given else {}
    return changes_for(cast("Wanted", given)) | changes


def changes_for(wanted: Wanted, bootstrap: bool = True) -> dict[str, str | None]:
    if unknown := sorted(wanted.keys() - Wanted.__optional_keys__):
        raise TypeError(f"Unexpected argument {unknown[0]!r}. Other settings go in the stack's Pulumi config.")
    if wanted.get("gpu") is not None and wanted.get("gpu_type") is not None:
        raise SettingsError("Give --gpu or --gpu-type, not both. --gpu takes a card, a list of cards or a size.")
    changes: dict[str, str | None] = {to_camel(name): str(value) for name, value in wanted.items() if value is not None}
    return changes | {"bootstrap": None if bootstrap else "false"}
