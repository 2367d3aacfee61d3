"""`providers.gce.credentials` of the first release."""

from gpuladder.lanes.gcp.credentials import FIX, SCOPES, Tokens
from gpuladder.lanes.gcp.spec import KEY_VARIABLES

__all__ = ["FIX", "KEY_VARIABLES", "SCOPES", "Tokens"]
