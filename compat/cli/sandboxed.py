"""`cli.sandboxed` of the first release."""

from gpuladder.api.sandbox import open_sandbox
from gpuladder.cli.sandbox_shell import run_in_sandbox

__all__ = ["open_sandbox", "run_in_sandbox"]
