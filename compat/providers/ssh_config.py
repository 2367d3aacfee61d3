"""`providers.ssh_config` of the first release."""

from gpuladder.local.ssh_config import forget, included_file, quoted, remember, ssh_command

__all__ = ["forget", "included_file", "quoted", "remember", "ssh_command"]
