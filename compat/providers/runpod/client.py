"""`providers.runpod.client` of the first release."""

from gpuladder.lanes.runpod import client
from gpuladder.lanes.runpod.client import T, access_from_environment
from ladder._forwarding import forward

__all__ = ["Client", "T", "access_from_environment"]


class Client(client.Client):
    __init__ = forward(client.Client.__init__)
