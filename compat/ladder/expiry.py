"""`ladder.expiry` of the first release."""

from gpuladder.core.expiry import check_ceiling, current_expiry, expiry_of, rfc3339, terms_of

__all__ = ["check_ceiling", "current_expiry", "expiry_of", "rfc3339", "terms_of"]
