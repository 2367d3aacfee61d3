"""`providers.files` of the first release."""

from gpuladder.local.files import LOCK_SECONDS, locked, state_path, write_private

__all__ = ["LOCK_SECONDS", "locked", "state_path", "write_private"]
