"""`ladder.envfile` of the first release."""

from collections.abc import Mapping

from gpuladder.config import envfile
from gpuladder.config.envfile import (
    GIT_TOKENS,
    MAX_FILE_BYTES,
    MAX_VALUE_BYTES,
    MIN_MASKED,
    as_dotenv,
    as_exports,
    as_masks,
    parse_env,
    token_in,
)
from gpuladder.lanes.settings import Settings

__all__ = [
    "CLOUD_CREDENTIALS",
    "GIT_TOKENS",
    "MAX_FILE_BYTES",
    "MAX_VALUE_BYTES",
    "MIN_MASKED",
    "as_dotenv",
    "as_exports",
    "as_masks",
    "for_machine",
    "parse_env",
    "token_in",
]

CLOUD_CREDENTIALS = Settings.credential_variables()


def for_machine(values: Mapping[str, str], environ: Mapping[str, str], *, git_token: bool) -> dict[str, str]:
    return envfile.for_machine(values, environ, CLOUD_CREDENTIALS, git_token=git_token)
