"""`providers.clock` of the first release."""

from gpuladder.local.clock import PREFIX, EngineClock, WallClock

__all__ = ["PREFIX", "EngineClock", "WallClock"]
