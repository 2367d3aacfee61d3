"""`cli.keys` of the first release."""

from gpuladder.api.keys import keys

__all__ = ["keys"]
