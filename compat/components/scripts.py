"""`components.scripts` of the first release."""

from gpuladder.remote.steps import STEPS, preflight_values, result_in, step_script, step_text

__all__ = ["STEPS", "preflight_values", "result_in", "step_script", "step_text"]
