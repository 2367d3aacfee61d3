"""`ladder.envfile` of the first release."""

from gpuladder.config.envfile import (
    CLOUD_CREDENTIALS,
    GIT_TOKENS,
    MAX_FILE_BYTES,
    MAX_VALUE_BYTES,
    MIN_MASKED,
    as_dotenv,
    as_exports,
    as_masks,
    for_machine,
    parse_env,
    token_in,
)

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
