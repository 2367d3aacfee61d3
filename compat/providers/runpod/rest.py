"""`providers.runpod.rest` of the first release."""

from gpuladder.lanes.runpod import rest
from gpuladder.lanes.runpod.api import Access
from gpuladder.lanes.runpod.rest import ForbiddenError
from gpuladder.local.clock import WallClock
from gpuladder.local.http import Http

__all__ = ["ForbiddenError", "Rest"]


class Rest(rest.Rest):
    def __init__(self, access: Access, http: Http) -> None:
        super().__init__(access, http, WallClock())
