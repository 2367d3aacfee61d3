"""`cli.doctor` of the first release."""

from gpuladder.api.doctor import OLDEST_ENGINE, doctor

__all__ = ["OLDEST_ENGINE", "doctor"]
