"""`cli.output` of the first release."""

from gpuladder.cli.output import Output, span

__all__ = ["Output", "span"]
