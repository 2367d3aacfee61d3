"""Everything that goes into a run's result, as digests, and whether an earlier run had the same."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_snake

from gpuladder.config.envfile import for_machine
from gpuladder.core.pinned_inputs import PinnedInput
from gpuladder.core.run_history import RunHistory
from gpuladder.lanes.registry import all_specs
from gpuladder.lanes.settings import Settings
from gpuladder.lanes.trust import lanes_that_withhold
from gpuladder.local.payload import read_env
from gpuladder.local.snapshot import kept_snapshot
from gpuladder.runs.variables import split_variables

# These say how a machine is found, paid for, watched and ended, and cannot change what a run that succeeded has
# made. Every other setting counts, so one that is added later does until it is listed here.
_WITHOUT_EFFECT = {
    *("intents", "max_price", "order", "hours", "spot", "lanes", "wait_minutes", "boot_minutes", "settle_seconds"),
    *("burn_cap", "burn_scope", "ttl_days", "max_ttl_days", "grace_minutes", "guard", "guard_minutes", "idle_minutes"),
    *("watchdog_seconds", "stopped", "owner", "name_prefix", "run_tag", "checkpoint_minutes", "max_hours", "keep"),
    *("stall_minutes", "kill_after_seconds", "recoveries", "retry_on", "notify", "skip_checks", "required_env"),
    *("min_free_disk_gb", "step_minutes", "bootstrap", "linger", "micromamba_url", "max_cost", "metrics", "job"),
    "replace_minutes",
}
# These only say where something is found. What is found there counts in their place.
_BY_CONTENT = {"sync", "ref", "repo_auth", "upload_from", "env_file", "secrets", "run_env", "run", "inputs"}


def made_of(settings: Settings, project: Path, run_id: str, inputs: Sequence[PinnedInput]) -> dict[str, str]:
    """By a name that a message can use. `settings` has the values of its secrets.

    The digests are stored in clear, so they are salted with the run's id, and slow to compute for secrets."""
    variables, secrets = split_variables(settings)
    env = for_machine(read_env(settings, project) or {}, os.environ, settings.credential_variables(), git_token=False)
    code = (
        [(it.path, it.tree) for it in kept_snapshot(settings.job.snapshot)] if settings.job.snapshot else settings.ref
    )
    parts: dict[str, object] = {"the code": code, "the command": settings.job.run, "the variables": variables}
    parts |= settings_with_effect(settings) | withheld_variables(env, settings)
    parts |= {f"the input {pin.path!r}": pin.listing for pin in inputs}
    digests = {name: _digest(value, run_id) for name, value in parts.items() if value is not None}
    hidden = {"the secrets": secrets, "the .env": env}
    return digests | {name: slow_digest(values, run_id) for name, values in hidden.items() if values}


def settings_with_effect(settings: Settings) -> dict[str, Any]:
    """Those that may change a result, by a name that a message can use."""
    values = settings.model_dump(mode="json", by_alias=True)
    of_lanes = {to_snake(key) for spec in all_specs().values() for key in spec.keys_without_effect}
    left_out = _WITHOUT_EFFECT | _BY_CONTENT | of_lanes
    found = {f"`{key}`": value for key, value in values.items() if to_snake(key) not in left_out}
    if settings.nodes == 1:
        # Keys are stored, and those of a job on one machine have no such part.
        del found["`nodes`"]
    # Two names for the same cards are the same, and one name whose cards have been changed is not.
    return found | {"`intents`": values["intents"].get(settings.intent)}


def withheld_variables(env: Mapping[str, str], settings: Settings) -> dict[str, list[str]]:
    """A run that may have gone without a part of the .env does not stand for one that had all of it."""
    names = sorted(env.keys() - {*settings.required_env, *settings.job.secrets})
    return (
        {"what some hosts are not given of the .env": names} if names and lanes_that_withhold("env", settings) else {}
    )


def keys_with_effect(settings: Settings) -> dict[str, Any]:
    """As `settings_with_effect`, by each setting's key."""
    return {name.strip("`"): value for name, value in settings_with_effect(settings).items()}


def differences(earlier: RunHistory, settings: Settings, project: Path, inputs: Sequence[PinnedInput]) -> list[str]:
    now = made_of(settings, project, earlier.id, inputs)
    return [name for name in now | earlier.made_of if now.get(name) != earlier.made_of.get(name)]


def _digest(value: object, salt: str) -> str:
    return hashlib.sha256(json.dumps([salt, value], sort_keys=True).encode()).hexdigest()[:16]


def slow_digest(values: dict[str, str], salt: str) -> str:
    text = json.dumps(values, sort_keys=True).encode()
    return hashlib.scrypt(text, salt=salt.encode(), n=1 << 14, r=8, p=1, dklen=8).hex()
