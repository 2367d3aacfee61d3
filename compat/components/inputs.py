"""`components.inputs` of the first release."""

import ladder.order  # noqa: F401
from gpuladder.engine.inputs import Inputs, inputs_for
from gpuladder.engine.inputs import quote_before_renting as outlook

__all__ = ["Inputs", "inputs_for", "outlook"]
