"""`providers.files` of the first release."""

from gpuladder.local import files
from gpuladder.local.files import LOCK_SECONDS, state_path, write_private
from ladder._forwarding import forward

__all__ = ["LOCK_SECONDS", "locked", "state_path", "write_private"]

locked = forward(files.locked)
