"""`providers.shell` of the first release."""

from gpuladder.remote.shell import assignments, script

__all__ = ["assignments", "script"]
