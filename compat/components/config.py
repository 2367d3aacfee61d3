"""`components.config` of the first release."""

from gpuladder.engine.program import read_inputs

__all__ = ["read_inputs"]
