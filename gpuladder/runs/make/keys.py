"""The parts of a job's key that come from its settings."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from gpuladder.config.envfile import for_machine
from gpuladder.core.credentials import is_credential
from gpuladder.core.job_keys import Parts, digest
from gpuladder.lanes.settings import Settings
from gpuladder.local.payload import read_env
from gpuladder.runs.identity import settings_with_effect, slow_digest, withheld_variables

# With the code and the inputs, these make a result. Which machine it was made on does not.
_IN_THE_KEY = ("subfolder", "apt", "python", "install", "setup", "pins", "image", "outputs", "runTag", "cluster")
# The digests are stored in clear, and must be the same for everybody.
_SALT = "gpuladder make"


def parts_of(settings: Settings, project: Path, *, is_of_a_file: bool) -> Parts:
    """A credential is left out, since a teammate's or a rotated one gives the same result.

    `run --each` has no file to say what its jobs depend on, so there every secret and setting counts."""
    dotenv = for_machine(
        read_env(settings, project) or {}, os.environ, settings.credential_variables(), git_token=False
    )
    secrets = {name: value for name, value in settings.job.secrets.items() if value is not None}
    hidden = {"the .env": dotenv, "the secrets": secrets}
    if is_of_a_file:
        hidden = {part: {k: v for k, v in values.items() if not is_credential(k, v)} for part, values in hidden.items()}
        others = {f"`{key}`": settings.value_of(key) for key in _IN_THE_KEY}
        # The number of processes changes what a training run computes.
        others["`nodes`"] = settings.nodes if settings.nodes > 1 else None
    else:
        others = settings_with_effect(settings)
    others |= withheld_variables(hidden["the .env"], settings)
    parts = {name: _short(value) for name, value in {"the command": settings.job.run, **others}.items() if value}
    parts |= {name: _hidden(tuple(sorted(values.items()))) for name, values in hidden.items() if values}
    variables = {name: it for name, it in settings.job.env.items() if not (is_of_a_file and is_credential(name, it))}
    return parts | variable_parts(variables)


def variable_parts(env: Mapping[str, str]) -> Parts:
    return {f"the variable {name}": _of_a_variable(name, value) for name, value in env.items()}


@cache
def _of_a_variable(name: str, value: str) -> str:
    return _hidden(((name, value),)) if is_credential(name, value) else _short(value)


def _short(value: object) -> str:
    return digest(value)[:20]


@cache
def _hidden(items: tuple[tuple[str, str], ...]) -> str:
    return slow_digest(dict(items), _SALT)
