"""`cli.planning` of the first release."""

from gpuladder.api.planning import dry_run, list_intents

__all__ = ["dry_run", "list_intents"]
