"""`cli.backend` of the first release."""

from gpuladder.engine.backend import Backend

__all__ = ["Backend"]
