"""`cli.runs` of the first release."""

from gpuladder.engine.operations import Runs

__all__ = ["Runs"]
