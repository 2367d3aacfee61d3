"""`providers.survey` of the first release."""

from gpuladder.lanes.quote import HEADER, Survey, survey

__all__ = ["HEADER", "Survey", "survey"]
