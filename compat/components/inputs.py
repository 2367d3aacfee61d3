"""`components.inputs` of the first release."""

from gpuladder.engine.inputs import Inputs, inputs_for, outlook

__all__ = ["Inputs", "inputs_for", "outlook"]
