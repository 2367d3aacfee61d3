"""`ladder.walk` of the first release."""

from gpuladder.core import walk
from gpuladder.core.walk import BAD_HOST, MAX_ATTEMPTS_KEPT, MAX_BAD_HOSTS, MAX_UNANSWERED_CREATES, backoff
from ladder._forwarding import forward

__all__ = ["BAD_HOST", "MAX_ATTEMPTS_KEPT", "MAX_BAD_HOSTS", "MAX_UNANSWERED_CREATES", "Walk", "backoff"]


class Walk(walk.Walk):
    __init__ = forward(walk.Walk.__init__)
