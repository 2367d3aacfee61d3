"""`providers.github` of the first release."""

from gpuladder.local.github import GitHub

__all__ = ["GitHub"]
