"""`providers.login` of the first release."""

from gpuladder.core.lane import api_pause
from gpuladder.remote.login import (
    DESCRIBE_EVERY,
    DIAL_EVERY,
    REFUSED_EVERY,
    NoLoginError,
    await_login,
    reach,
    try_login,
)

__all__ = [
    "ASK_EVERY",
    "DESCRIBE_EVERY",
    "DIAL_EVERY",
    "REFUSED_EVERY",
    "NoLoginError",
    "await_login",
    "reach",
    "try_login",
]
ASK_EVERY = api_pause(0)
