"""`components.refusals` of the first release."""

from gpuladder.engine.program import refusing

__all__ = ["refusing"]
