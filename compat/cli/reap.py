"""`cli.reap` of the first release."""

from gpuladder.api.reap import delete_orphan, reap

__all__ = ["Verdict", "delete_orphan", "reap"]
Verdict = tuple[str, str]
