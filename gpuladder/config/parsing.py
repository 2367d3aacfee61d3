"""From Pulumi config and the environment to Settings, or to a message that names the fix."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from gpuladder.config.settings import Cluster, Settings
from gpuladder.core.errors import SettingsError
from gpuladder.core.intents import Intent

PROJECT_VARIABLES = ("GOOGLE_PROJECT", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT")
# Set for one run by `gpuladder resume` and its kin, so that no settings file is touched.
STOPPED_VARIABLE = "GPULADDER_STOPPED"
KEEP_VARIABLE = "GPULADDER_KEEP_MACHINE"
WAIT_VARIABLE = "GPULADDER_WAIT_MINUTES"

_FROM_ENVIRONMENT = {
    "burnCap": ("RUNPOD_ACCOUNT_HOURLY_CAP",),
    "burnScope": ("EPM_RUNPOD_BURN_SCOPE",),
    "gcp:project": PROJECT_VARIABLES,
}
# A dynamic provider is given no config on destroy, so it would then act as someone else, or nobody.
_ENVIRONMENT_ONLY = {
    "gcp:credentials": "GOOGLE_CREDENTIALS",
    "gcp:accessToken": "GOOGLE_OAUTH_ACCESS_TOKEN",
    "gcp:externalCredentials": "GOOGLE_APPLICATION_CREDENTIALS",
    "gcp:impersonateServiceAccount": "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT",
    "gcp:computeCustomEndpoint": "GOOGLE_COMPUTE_CUSTOM_ENDPOINT",
}
# Ignoring one of these would cost somebody their work.
_TERMS = ("guard", "ttlDays")
KEYS = tuple(field.alias or name for name, field in Settings.model_fields.items())


def bare_keys(config: Mapping[str, Any], project: str) -> dict[str, Any]:
    return {key.removeprefix(f"{project}:"): value for key, value in config.items()}


def parse_settings(config: Mapping[str, Any], environ: Mapping[str, str], login: str) -> Settings:
    """`config` has our keys bare and other namespaces' in full. An empty value counts as unset."""
    for key, variable in _ENVIRONMENT_ONLY.items():
        if key in config:
            raise SettingsError(
                f"`{key}` cannot stand in Pulumi config, where `pulumi destroy` would not see it. "
                f"Run `pulumi config rm {key}` and export {variable} instead."
            )
    for key in config:
        if (name := key.partition(":")[2]) in _TERMS:
            raise SettingsError(
                f"`{key}` is in a namespace that is not this project's, and would be ignored. Write `{name}`."
            )
    given = {key: value for key, value in config.items() if ":" not in key or key in KEYS}
    if unknown := [key for key in given if key not in KEYS]:
        raise SettingsError("\n".join(_unknown(key, KEYS) for key in unknown))
    stripped = {key: value.strip() if isinstance(value, str) else value for key, value in given.items()}
    values = {key: value for key, value in stripped.items() if value not in (None, "")}
    sources = {}
    for key, variables in _FROM_ENVIRONMENT.items():
        found = next((name for name in variables if environ.get(name, "").strip()), None)
        if found and key not in values:
            values[key], sources[key] = environ[found], found
    if environ.get(WAIT_VARIABLE) and str(values.get("waitMinutes", 0)) == "0":
        values["waitMinutes"], sources["waitMinutes"] = environ[WAIT_VARIABLE], WAIT_VARIABLE
    if environ.get(STOPPED_VARIABLE):
        values["stopped"], sources["stopped"] = environ[STOPPED_VARIABLE], STOPPED_VARIABLE
    try:
        return Settings.model_validate({"owner": login} | values)
    except ValidationError as error:
        raise SettingsError("\n".join(_explain(item, sources) for item in error.errors()[:10])) from None


def is_on(variable: str, environ: Mapping[str, str]) -> bool:
    value = environ.get(variable, "").strip()
    try:
        return bool(value) and TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise SettingsError(f"{variable} is {value[:100]!r}. Set it to true or false.") from None


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the closest choice, or nothing."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower()[:200], by_lower, n=1, cutoff=0.5)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


def _unknown(key: str, valid: Iterable[str]) -> str:
    hint = nearest(key.rpartition(".")[2], valid)
    return f"`{key[:80]}` is not a setting.{hint} Valid keys: {', '.join(valid)}."


def _explain(error: ErrorDetails, sources: Mapping[str, str]) -> str:
    reason = error["msg"].removeprefix("Value error, ")
    if not error["loc"]:
        return f"{reason}."
    key = ".".join(str(part) for part in error["loc"])
    if error["type"] == "extra_forbidden":
        group = Cluster if error["loc"][0] == "clusters" else Intent
        return _unknown(key, [field.alias or name for name, field in group.model_fields.items()])
    if error["type"] == "missing":
        return f"`{key}` is required."
    source = f" (from {sources[key]})" if key in sources else ""
    # A repository's address is where people paste tokens.
    value = "not valid" if key == "repo" and "@" in str(error["input"]) else repr(error["input"])[:100]
    return f"`{key}`{source} is {value}: {reason[0].lower()}{reason[1:]}."
