"""`ladder.order` of the first release."""

from gpuladder.core.names import parse_stack
from gpuladder.core.order import Order
from gpuladder.lanes import ladder
from gpuladder.lanes.ladder import Request
from ladder._forwarding import add_names, forward

__all__ = ["Order", "Request", "request_for"]

request_for = forward(ladder.request_for, objection="settings_error")
add_names(Request, objection="settings_error")
Request.name = property(lambda request: parse_stack(request.stack))  # type: ignore[attr-defined]
