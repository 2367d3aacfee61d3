"""`cli.state` of the first release."""

from gpuladder.engine.state import STEP_TYPE, R, StackState, parse_state, step_of

__all__ = ["STEP_TYPE", "R", "StackState", "parse_state", "step_of"]
