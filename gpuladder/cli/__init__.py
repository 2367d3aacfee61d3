"""The gpuladder command."""
