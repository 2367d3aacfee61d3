"""The toy lane's line in the registry. Python runs this in every process that has this folder on PYTHONPATH."""

from gpuladder.lanes.registry import PACKAGES

PACKAGES.append("toy_lane")
