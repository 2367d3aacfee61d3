"""`components.outputs` of the first release."""

from gpuladder.engine.outputs import NAMES, Outputs, export, outputs_of

__all__ = ["NAMES", "Outputs", "export", "outputs_of"]
