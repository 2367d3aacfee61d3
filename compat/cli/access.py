"""`cli.access` of the first release."""

from gpuladder.api.access import NO_SSH, include, ssh

__all__ = ["NO_SSH", "include", "ssh"]
