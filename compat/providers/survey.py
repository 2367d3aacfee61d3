"""`providers.survey` of the first release."""

from gpuladder.core.tables import QUOTE_HEADER as HEADER
from gpuladder.lanes.quote import LadderQuote as Survey
from gpuladder.lanes.quote import quote_ladder as survey

__all__ = ["HEADER", "Survey", "survey"]
