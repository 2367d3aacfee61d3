"""`providers.http` of the first release."""

from gpuladder.local.http import (
    CONNECT_SECONDS,
    MAX_RETRY_AFTER,
    REPLY_SECONDS,
    THROTTLED_TRIES,
    TRIES,
    USER_AGENT,
    Http,
    ThrottledError,
)

__all__ = [
    "CONNECT_SECONDS",
    "MAX_RETRY_AFTER",
    "REPLY_SECONDS",
    "THROTTLED_TRIES",
    "TRIES",
    "USER_AGENT",
    "Http",
    "ThrottledError",
]
