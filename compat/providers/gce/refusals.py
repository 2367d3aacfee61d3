"""`providers.gce.refusals` of the first release."""

from gpuladder.lanes.gcp.refusals import Fault, NameTakenError, NotFoundError, TokenRefusedError, TooOftenError, refusal

__all__ = ["Fault", "NameTakenError", "NotFoundError", "TokenRefusedError", "TooOftenError", "refusal"]
