"""`providers.login` of the first release."""

from gpuladder.core.clock import api_pause
from gpuladder.remote import login
from gpuladder.remote.login import DESCRIBE_EVERY, DIAL_EVERY, REFUSED_EVERY, NoLoginError, reach, try_login
from ladder._forwarding import forward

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
await_login = forward(login.await_login)
