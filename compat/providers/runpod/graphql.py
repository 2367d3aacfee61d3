"""`providers.runpod.graphql` of the first release."""

from gpuladder.lanes.runpod.graphql import ACCOUNT, CREATE, GPU_TYPES, POD, PODS, RESUME, STOP, TERMINATE, GraphQl

__all__ = ["ACCOUNT", "CREATE", "GPU_TYPES", "POD", "PODS", "RESUME", "STOP", "TERMINATE", "GraphQl"]
