"""`providers.gce.credentials` of the first release."""

from gpuladder.lanes.gcp.credentials import FIX, KEY_VARIABLES, SCOPES, Tokens

__all__ = ["FIX", "KEY_VARIABLES", "SCOPES", "Tokens"]
