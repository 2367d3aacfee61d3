"""`providers.runpod.lane` of the first release."""

from gpuladder.lanes.runpod.lane import USER, RunPodLane

__all__ = ["USER", "RunPodLane"]
