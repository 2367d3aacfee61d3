"""`providers.github` of the first release."""

from gpuladder.local import github
from ladder._forwarding import forward

__all__ = ["GitHub"]


class GitHub(github.GitHub):
    __init__ = forward(github.GitHub.__init__)
