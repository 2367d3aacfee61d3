"""`components.lanes` of the first release."""

from components.machine import component_for
from gpuladder.lanes.registry import all_specs

__all__ = ["COMPONENTS"]

COMPONENTS = {lane: component_for(lane) for lane in all_specs()}
