"""Keeps secrets off machines whose owners can read them. Such a machine gets only those that the job names.

The .env is cut down for it. A job that cannot do without some other secret does not go there."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, get_args

from gpuladder.core.errors import SettingsError
from gpuladder.core.pinned_inputs import InputSource, Protocol
from gpuladder.core.records import Claim
from gpuladder.core.trust import Entrusted, Needs
from gpuladder.lanes.registry import all_specs, spec_of
from gpuladder.lanes.settings import Settings

if TYPE_CHECKING:
    from gpuladder.local.payload import Payload

# The options of an input's source that hold a secret.
_KEYS = ("secret_access_key", "service_account_key", "token")
_INSTEAD: dict[Entrusted, str] = {
    "repo": "set `repoAuth: upload`",
    "image": "pass the registry's password with --secret",
    "inputs": "pass that key with --secret",
    "results": "run with no `results`",
}


def withheld(lane: str, settings: Settings) -> set[Entrusted]:
    """The kinds of secret that the lane's machines may not have."""
    key = spec_of(lane).trust_setting
    return set(get_args(Entrusted)) - set(settings.value_of(key)) if key else set()


def lanes_that_withhold(what: Entrusted, settings: Settings) -> list[str]:
    """The lanes that are set up and whose machines may not have this kind of secret."""
    lanes = (lane for lane in settings.lanes or all_specs() if what in withheld(lane, settings))
    return [lane for lane in lanes if spec_of(lane).sites(settings, os.environ)]


def is_named(secret: str, settings: Settings) -> bool:
    """Whether the user has passed this value to the job themselves, which lets it go to any machine."""
    return secret in (*settings.job.secrets.values(), *settings.job.env.values())


def needs_of_inputs(sources: Mapping[str, InputSource], settings: Settings, store_key: Iterable[str] = ()) -> Needs:
    """`store_key` has the values of the options of `results`."""
    needs = Needs()
    for path, source in sources.items():
        keys = [key for name in _KEYS if (key := source.options.get(name))]
        if source.protocol in (Protocol.OUTPUTS, Protocol.PIECES) or set(keys) & set(store_key):
            needs |= {"results": f"the key to a store of runs, for the input {path!r}"} if keys else {}
        elif not all(is_named(key, settings) for key in keys):
            needs["inputs"] = f"the key to the input {path!r}"
    return needs


def why_not_there(lane: str, settings: Settings, needs: Mapping[Entrusted, str] = {}) -> str:
    """Empty if the lane's machines may have all that the settings and `needs` call for."""
    if not (kept_back := withheld(lane, settings)):
        return ""
    needs = dict(needs)
    if settings.bootstrap and settings.repo_auth == "deploy-key":
        needs["repo"] = "a deploy key"
    if settings.job.run and (settings.job.results or "file:").startswith(("s3:", "gs:")):
        needs["results"] = "the key to `results`, which can overwrite every run there"
    if not (lacking := [what for what in needs if what in kept_back]):
        return ""
    return (
        f"its hosts' owners can read a machine, and this one would need {' and '.join(needs[it] for it in lacking)}. "
        f"Either {' and '.join(_INSTEAD[it] for it in lacking)}, or add {' and '.join(f'`{it}`' for it in lacking)} "
        f"to `{spec_of(lane).trust_setting}`"
    )


def require_trust(claim: Claim, settings: Settings, needs: Mapping[Entrusted, str] = {}) -> None:
    if reason := why_not_there(claim.site.lane, settings, needs):
        raise SettingsError(
            f"Nothing was sent to {claim.name}, on {spec_of(claim.site.lane).title}: {reason}.",
            machine=claim.name,
            still_bills=True,
        )


def named_variables(env: Mapping[str, str], settings: Settings) -> dict[str, str]:
    """A job's secrets are not among them, since those go to its command alone."""
    return {name: value for name, value in env.items() if name in settings.required_env}


def payload_for(claim: Claim, settings: Settings, payload: "Payload") -> "Payload":
    """The payload without the secrets that this machine's host may not read."""
    kept_back = withheld(claim.site.lane, settings)
    if "env" in kept_back and payload.env is not None:
        payload = replace(payload, env=named_variables(payload.env, settings))
    if "repo" in kept_back and not is_named(payload.token, settings):
        payload = replace(payload, token="")
    if "image" in kept_back and (login := payload.registry_login) and not is_named(login.password, settings):
        payload = replace(payload, registry_login=None)
    return payload


def left_out_note(claim: Claim, settings: Settings, env: Mapping[str, str] | None) -> str:
    """Empty if the machine gets the whole .env."""
    names = [name for name in env or () if name not in (*settings.required_env, *settings.job.secrets)]
    if not (names and "env" in withheld(claim.site.lane, settings)):
        return ""
    return (
        f"{claim.name} does not get {', '.join(names)} of {settings.env_file}, since its host's owner can read it. "
        f"Name what the job needs with --secret or in `requiredEnv`, or add `env` to "
        f"`{spec_of(claim.site.lane).trust_setting}`."
    )
