"""`ladder.config` of the first release."""

from gpuladder.config.instructions import KEEP_VARIABLE, STOPPED_VARIABLE, WAIT_VARIABLE
from gpuladder.config.parsing import bare_keys, nearest
from gpuladder.core.options import keys_of
from gpuladder.lanes.gcp.spec import PROJECT_VARIABLES
from gpuladder.lanes.settings import Settings, parse_settings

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

KEYS = keys_of(Settings)
