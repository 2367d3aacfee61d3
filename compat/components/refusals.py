"""`components.refusals` of the first release."""

from gpuladder.engine.program import P, T
from gpuladder.engine.program import fails_without_traceback as refusing

__all__ = ["P", "T", "refusing"]
