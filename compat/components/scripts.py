"""`components.scripts` of the first release."""

from gpuladder.engine.step_values import preflight_values
from gpuladder.remote.shell import SCRIPTS as STEPS
from gpuladder.remote.steps import ScriptReport, step_script, step_text

__all__ = ["STEPS", "preflight_values", "result_in", "step_script", "step_text"]


def result_in(stdout: str) -> str:
    return ScriptReport.from_output(stdout).result
