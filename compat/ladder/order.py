"""`ladder.order` of the first release."""

from gpuladder.core.order import Order, Request, request_for

__all__ = ["Order", "Request", "request_for"]
