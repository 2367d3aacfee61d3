"""`providers.http` of the first release."""

from gpuladder.local import http
from gpuladder.local.http import (
    CONNECT_SECONDS,
    MAX_RETRY_AFTER,
    REPLY_SECONDS,
    THROTTLED_TRIES,
    TRIES,
    USER_AGENT,
    M,
    T,
    ThrottledError,
)
from ladder._forwarding import forward

__all__ = [
    "CONNECT_SECONDS",
    "MAX_RETRY_AFTER",
    "REPLY_SECONDS",
    "THROTTLED_TRIES",
    "TRIES",
    "USER_AGENT",
    "Http",
    "M",
    "T",
    "ThrottledError",
]


class Http(http.Http):
    __init__ = forward(http.Http.__init__)
