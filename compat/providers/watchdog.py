"""`providers.watchdog` of the first release."""

from gpuladder.core.order import Order
from gpuladder.core.records import Marker
from gpuladder.lanes.registry import spec_of
from gpuladder.remote.watchdog import terms_line

__all__ = ["terms_line", "watchdog"]


def watchdog(order: Order, marker: Marker, lane: str, workspace: str, *, login: str = "", api: str = "") -> str:
    return spec_of(lane).startup_script(order.watchdog_start(marker), workspace, login, api=api)
