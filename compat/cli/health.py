"""`cli.health` of the first release."""

from gpuladder.api.health import health

__all__ = ["health"]
