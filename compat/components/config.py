"""`components.config` of the first release."""

import ladder.order  # noqa: F401
from gpuladder.engine.program import read_inputs

__all__ = ["read_inputs"]
