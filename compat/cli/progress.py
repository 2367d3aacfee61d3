"""`cli.progress` of the first release."""

from gpuladder.engine.progress import Progress

__all__ = ["Progress"]
