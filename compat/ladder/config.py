"""`ladder.config` of the first release."""

from gpuladder.config.parsing import (
    KEEP_VARIABLE,
    KEYS,
    PROJECT_VARIABLES,
    STOPPED_VARIABLE,
    WAIT_VARIABLE,
    bare_keys,
    nearest,
    parse_settings,
)

__all__ = [
    "KEEP_VARIABLE",
    "KEYS",
    "PROJECT_VARIABLES",
    "STOPPED_VARIABLE",
    "WAIT_VARIABLE",
    "bare_keys",
    "nearest",
    "parse_settings",
]
