"""`cli.lifecycle` of the first release."""

from gpuladder.api.ending import stop, terminate
from gpuladder.api.lifecycle import WAIT_FOR_CAPACITY_MINUTES, Handle, bootstrap, extend, provision, push_keys, resume

__all__ = [
    "WAIT_FOR_CAPACITY_MINUTES",
    "Handle",
    "bootstrap",
    "extend",
    "provision",
    "push_keys",
    "resume",
    "stop",
    "terminate",
]
