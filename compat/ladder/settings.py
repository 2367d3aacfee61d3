"""`ladder.settings` of the first release."""

from gpuladder.config.settings import DAY, GCP_MAX_DAYS, BurnScope, Cluster, EnvName, IntentName, Settings, Zone

__all__ = ["DAY", "GCP_MAX_DAYS", "BurnScope", "Cluster", "EnvName", "IntentName", "Settings", "Zone"]
