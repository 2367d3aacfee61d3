"""`ladder.walk` of the first release."""

from gpuladder.core.walk import BAD_HOST, MAX_ATTEMPTS_KEPT, MAX_BAD_HOSTS, MAX_UNANSWERED_CREATES, Walk, backoff

__all__ = ["BAD_HOST", "MAX_ATTEMPTS_KEPT", "MAX_BAD_HOSTS", "MAX_UNANSWERED_CREATES", "Walk", "backoff"]
