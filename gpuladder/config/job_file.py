"""Reads gpuladder.yaml. Every fault is named with its file and line."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from gpuladder.config.yaml_text import Map, as_plain, is_null
from gpuladder.core.errors import SettingsError
from gpuladder.core.gpu_choice import MAX_GPUS
from gpuladder.core.input_settings import parse_inputs
from gpuladder.core.job import Job
from gpuladder.core.job_graph import (
    DEFAULT_MACHINES,
    MOST_JOBS,
    MOST_MACHINES,
    MOST_NAME_LENGTH,
    JobSpec,
    count_members,
)
from gpuladder.core.job_settings import parse_paths, parse_secrets
from gpuladder.core.options import keys_of
from gpuladder.core.validation import nearest

SCHEMA_NAME = "gpuladder.schema.json"
JOB_NAME = rf"[A-Za-z0-9](?:[A-Za-z0-9_-]{{0,{MOST_NAME_LENGTH - 2}}}[A-Za-z0-9])?"
# Settings that a job file expresses in another way, as `env` for `runEnv`, or that do not apply to its jobs.
NOT_IN_A_FILE = ("name", "code", "job", "sync", "subfolder", "stopped", "bootstrap", "runEnv")
OWN_KEYS = ("needs", "each", "code", "machines", "perMachine", "env")
NOT_IN_DEFAULTS = ("needs", "each")
# Our key for each of those that other tools use.
_USUALLY_MEANT = {
    **{"cmd": "run", "command": "run", "script": "run", "deps": "needs", "depends_on": "needs", "outs": "outputs"},
    **{"matrix": "each", "foreach": "each", "envs": "env", "runenv": "env", "stages": "jobs", "parallel": "machines"},
    **{"num_nodes": "nodes", "nnodes": "nodes"},
}


def jobs_in(documents: list[Any], folder: Path, name: str, setting_keys: Collection[str]) -> list[JobSpec]:
    """`folder` is where its jobs start, and `name` is what messages call the file."""
    return _JobFile(folder, name, setting_keys).jobs(documents)


class _JobFile:
    def __init__(self, folder: Path, name: str, setting_keys: Collection[str]) -> None:
        self._folder, self._name = folder, name
        self._job_keys = [key for key in keys_of(Job) if key not in NOT_IN_A_FILE]
        self._other_settings = [key for key in setting_keys if key not in (*self._job_keys, *NOT_IN_A_FILE)]

    def jobs(self, documents: list[Any]) -> list[JobSpec]:
        if len(documents) != 1 or not isinstance(top := documents[0], Map):
            raise self._error(1, "write one document, with `jobs:` and below it each job's name and `run:`")
        self._refuse_unknown_keys(top, ("defaults", "jobs"), may_hold_anchors=True)
        defaults = self._values(self._map(top, "defaults"), NOT_IN_DEFAULTS)
        if not (jobs := self._map(top, "jobs")):
            raise self._error(top.lines.get("jobs", 1), "it has no `jobs`")
        if len(jobs) > MOST_JOBS:
            raise self._error(top.lines["jobs"], f"it has {len(jobs):,} jobs, and the limit is {MOST_JOBS:,}")
        return [self._job(name, jobs, defaults) for name in jobs]

    def _job(self, name: str, jobs: Map, defaults: Map) -> JobSpec:
        line = jobs.lines[name]
        if not re.fullmatch(JOB_NAME, name):
            rule = f"letters, digits, and inner hyphens and underscores, at most {MOST_NAME_LENGTH}"
            raise self._error(line, f"{name[:80]!r} is no name for a job. Use {rule}")
        own = self._values(self._map(jobs, name))
        values, lines = {**defaults, **own}, defaults.lines | own.lines
        for key in ("env", "inputs", "secrets"):
            if key in own and key in defaults and own[key] is not None:
                values[key] = (defaults[key] or {}) | own[key]
        values = {key: value for key, value in values.items() if value is not None}
        if not str(values.get("run", "")).strip():
            raise self._error(line, f"the job {name} has no `run`")
        return JobSpec(
            name=name,
            job=self._as_job(name, values, lines, line),
            needs=values.get("needs", ()),
            each=values.get("each", {}),
            code=values.get("code"),
            machines=values.get("machines", DEFAULT_MACHINES),
            per_machine=values.get("perMachine", 1),
            place=self._place(line),
            places={key: self._place(at) for key, at in lines.items()},
        )

    def _as_job(self, name: str, values: Mapping[str, Any], lines: Mapping[str, int], line: int) -> Job:
        fields = {key: value for key, value in values.items() if key in (*self._job_keys, "env")}
        others = {
            key: value if isinstance(value, str) else json.dumps(value)
            for key, value in values.items()
            if key in self._other_settings
        }
        try:
            return Job(name=name, code=self._folder, settings=others, **fields)
        except SettingsError as error:
            for key, value in fields.items():
                try:
                    Job(**{"name": name, "run": "true", key: value})
                except SettingsError as own_error:
                    raise self._error(lines[key], str(own_error).replace("`runEnv", "`env")) from None
            raise self._error(line, str(error)) from None

    def _values(self, given: Map, refused: Collection[str] = ()) -> Map:
        """With `settings` laid out beside the other keys. A null value cancels a default."""
        keys = [key for key in (*OWN_KEYS, *self._job_keys, *self._other_settings) if key not in refused]
        self._refuse_unknown_keys(given, keys)
        self._refuse_unknown_keys(inner := self._map(given, "settings"), [it for it in keys if it not in OWN_KEYS])
        found = Map(given.line)
        for holder in (given, inner):
            for key in (it for it in holder if it != "settings"):
                if key in found:
                    raise self._error(holder.lines[key], f"`{key}` is given twice, also on line {found.lines[key]}")
                found.lines[key] = holder.lines[key]
                try:
                    found[key] = self._value(key, holder)
                except ValueError as error:
                    raise self._error(holder.lines[key], f"`{key}` is not valid: {error}") from None
        return found

    def _value(self, key: str, holder: Map) -> Any:
        value = as_plain(holder[key])
        if key == "each":
            return _each(holder[key])
        if is_null(holder[key]):
            return None
        match key:
            case "needs":
                return tuple(dict.fromkeys(_texts(value, "the names of jobs")))
            case "code":
                return tuple(_texts(value, "paths or globs"))
            case "machines" | "perMachine":
                most = MOST_MACHINES if key == "machines" else MAX_GPUS
                if not (isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}", value) and 1 <= int(value) <= most):
                    raise ValueError(f"give a number from 1 to {most}")
                return int(value)
            case "env":
                if not (isinstance(value, dict) and all(isinstance(it, str) for it in value.values())):
                    raise ValueError("give a map from names to texts, such as {LR: 1e-4}. `each` takes lists")
            case "inputs":
                return parse_inputs(value)
            case "secrets":
                if isinstance(value, dict):
                    raise ValueError("give their names alone, as in [HF_TOKEN], and the values in the .env")
                return parse_secrets(value)
        return value

    def _map(self, holder: Map, key: str) -> Map:
        if is_null(value := holder.get(key)):
            return Map()
        if not isinstance(value, Map):
            raise self._error(holder.lines[key], f"`{key[:80]}` must hold `key: value` lines")
        return value

    def _refuse_unknown_keys(self, given: Map, known: Collection[str], *, may_hold_anchors: bool = False) -> None:
        for key in given:
            if key not in known and not (may_hold_anchors and key.startswith("x-")):
                meant = _USUALLY_MEANT.get(key.lower())
                hint = f" Did you mean {meant!r}?" if meant in known else nearest(key, known)
                hint = " It belongs in a job." if key in NOT_IN_DEFAULTS and not may_hold_anchors else hint
                raise SettingsError(f"{self._place(given.lines[key])}: `{key[:80]}` is no key here.{hint}")

    def _place(self, line: int) -> str:
        return f"{self._name}, line {line}"

    def _error(self, line: int, text: str) -> SettingsError:
        return SettingsError(f"{self._place(line)}: {text.rstrip('.')}.")


def _texts(value: Any, what: str) -> list[str]:
    listed = parse_paths(value)
    if not (isinstance(listed, list) and all(isinstance(it, str) and it.strip() for it in listed)):
        raise ValueError(f"give a list of {what}")
    return [it.strip() for it in listed]


def _each(given: Any) -> dict[str, tuple[str, ...]]:
    if not (isinstance(given, Map) and given):
        raise ValueError("it is empty, or no map. Give lists of values, as in {LR: [1e-4, 3e-4]}")
    for name, values in given.items():
        if not (isinstance(values, list) and all(isinstance(it, str) for it in values)):
            raise ValueError(f"give {name[:80]} a list of values in brackets, as in [1e-4, 3e-4]")
    count_members(each := {name: tuple(map(str, values)) for name, values in given.items()})
    return each
