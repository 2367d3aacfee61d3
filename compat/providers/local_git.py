"""`providers.local_git` of the first release."""

from gpuladder.local.git import identity, remote_refs, resolve, top_level, write_pack

__all__ = ["identity", "remote_refs", "resolve", "top_level", "write_pack"]
