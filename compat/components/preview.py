"""`components.preview` of the first release."""

from gpuladder.engine.preview import preview_ladder

__all__ = ["preview_ladder"]
