"""`providers.watchdog` of the first release."""

from gpuladder.remote.watchdog import terms_line, watchdog

__all__ = ["terms_line", "watchdog"]
