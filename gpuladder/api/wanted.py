"""The settings that the API takes as arguments, as a Job or as changes to a stack's config."""

import json
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict, cast

from pydantic.alias_generators import to_camel

from gpuladder.core.durations import days_in
from gpuladder.core.errors import SettingsError
from gpuladder.core.job import Job
from gpuladder.core.options import keys_of
from gpuladder.core.validation import nearest
from gpuladder.lanes.settings import Settings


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
    nodes: int | str | None
    cpus: int | str | None
    memory_gb: float | str | None
    min_compute_capability: float | str | None
    max_price: float | str | None
    order: str | None
    volume: str | None
    image: str | None
    # Such as 90m, 4h or 2d, in place of `ttl_days`.
    ttl: str | None
    # Any other, by its key. An empty value, or None, removes the stack's own.
    settings: Mapping[str, object] | None


class RunWanted(Wanted, total=False):
    """The settings that `run`, `sweep` and `make` take as arguments as well."""

    # A map from paths to sources, or a list of `[PATH=]SOURCE`.
    inputs: Mapping[str, str | PathLike[str]] | Sequence[str | PathLike[str]] | None
    outputs: Sequence[str] | None
    checkpoints: Sequence[str] | None
    metrics: Sequence[str] | None
    results: str | None
    env: Mapping[str, object] | None
    # The names of secrets that the environment or the .env has, or a map to their values, where None looks one up.
    secrets: Sequence[str] | Mapping[str, str | None] | None
    max_hours: float | str | None
    # In dollars, for the whole run, sweep or make.
    max_cost: float | str | None
    # "ray" starts Ray on the nodes, and runs the command on the head alone.
    cluster: str | None
    keep: bool | None
    # For how long the machine then waits for another run, such as 10m.
    linger: str | None
    # Unset, the checkout goes as it is on the disk. False sends no edits. True sends even another repository's.
    sync: bool | None


class RerunWanted(RunWanted, total=False):
    """What a rerun is to have differently. `env`, `secrets` and `inputs` are added to the recorded ones."""

    name: str | None
    command: str | Sequence[str] | None
    # Is given the name of a secret that has no value here, and returns that. Without it, such a secret is an error.
    ask_secret: Callable[[str], str] | None


def job_from(name: str, command: str | Sequence[str], code: str | PathLike[str] | None, wanted: RunWanted) -> Job:
    """The job that these arguments, or the same flags, describe."""
    if not (line := command if isinstance(command, str) else shlex.join(command)).strip():
        raise SettingsError("Give the command to run, as in: gpuladder run 156 -- uv run train.py")
    given: dict[str, Any] = {key: value for key, value in wanted.items() if value is not None}
    own = {key: given.pop(key) for key in RunWanted.__optional_keys__ - Wanted.__optional_keys__ if key in given}
    own = {key: value for key, value in own.items() if value or isinstance(value, bool | int | float)}
    for key in own.keys() & {"outputs", "checkpoints", "metrics"}:
        own[key] = [os.fspath(path) for path in ([own[key]] if isinstance(own[key], str | PathLike) else own[key])]
    if "inputs" in own and not isinstance(own["inputs"], Mapping):
        listed = [own["inputs"]] if isinstance(own["inputs"], str | PathLike) else own["inputs"]
        # A folder's own name may have an equals sign in it, as lr=0.1 has.
        own["inputs"] = [Path(it) if "=" in str(it) and os.path.lexists(Path(code or ".", it)) else it for it in listed]
    if "env" in own:
        own["env"] = {key: str(value) for key, value in own["env"].items()}
    if "secrets" in own:
        secrets = [own["secrets"]] if isinstance(own["secrets"], str) else own["secrets"]
        own["secrets"] = dict(secrets) if isinstance(secrets, Mapping) else dict.fromkeys(secrets)
    changes = {key: value for key, value in changes_for(cast("Wanted", given)).items() if value or key != "bootstrap"}
    by_flag = {to_camel(key) for key in given} | {"ttlDays"}
    fields = {key: value for key in keys_of(Job) if key in by_flag and (value := changes.get(key)) and value.strip()}
    others = {key: value for key, value in changes.items() if key not in fields}
    return Job(name=name, run=line, code=Path(code or "."), settings=others, **own, **fields)


def changes_for(wanted: Wanted, bootstrap: bool = True) -> dict[str, str | None]:
    if unknown := sorted(wanted.keys() - Wanted.__optional_keys__):
        raise TypeError(f"Unexpected argument {unknown[0]!r}. Other settings go in `settings`.")
    if wanted.get("gpu") is not None and wanted.get("gpu_type") is not None:
        raise SettingsError("Give --gpu or --gpu-type, not both. --gpu takes a card, a list of cards or a size.")
    given = {name: value for name, value in wanted.items() if value is not None and name not in ("ttl", "settings")}
    if (ttl := wanted.get("ttl")) is not None:
        if "ttl_days" in given:
            raise SettingsError("Give --ttl or --ttl-days, not both.")
        given["ttl_days"] = f"{days_in(ttl):.10f}".rstrip("0").rstrip(".")
    changes = {to_camel(name): str(value) for name, value in given.items()} | (
        {} if bootstrap else {"bootstrap": "false"}
    )
    return {"bootstrap": None} | _merged(_as_changes(wanted.get("settings") or {}), changes)


def _as_changes(settings: Mapping[str, object]) -> dict[str, str | None]:
    """Their values are checked with the rest of the stack's settings."""
    keys = keys_of(Settings)
    changes: dict[str, str | None] = {}
    for typed, value in settings.items():
        if (key := typed.strip().removeprefix("gpuladder:")) not in (*keys, *Settings.refused_keys()):
            raise SettingsError(f"`{key[:80]}` is not a setting.{nearest(to_camel(key.replace('-', '_')), keys)}")
        changes[key] = _as_text(key, value)
    return changes


def _as_text(key: str, value: object) -> str | None:
    """None, for an empty value too, removes the setting."""
    if value is None or isinstance(value, str | PathLike):
        text = os.fsdecode(value or "")
        return text if text.strip() else None
    try:
        return json.dumps(value)
    except TypeError:
        raise SettingsError(
            f"`{key}` is given as a {type(value).__name__}. Give a text, a number, or a list or dict of those."
        ) from None


def _merged(settings: Mapping[str, str | None], flags: Mapping[str, str]) -> dict[str, str | None]:
    if twice := [key for key in flags if settings.get(key) not in (None, flags[key])]:
        raise SettingsError(f"`{twice[0]}` is given twice, by --set and by a flag of its own.")
    return {**settings, **flags}


def texts_of(each: Mapping[str, Sequence[object]]) -> dict[str, Sequence[str]]:
    """A text in place of a list stays one, and is refused with the rest of the sweep's faults."""
    return {name: it if isinstance(it, str) else [str(value) for value in it] for name, it in each.items()}
