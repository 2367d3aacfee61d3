"""`ladder.settings` of the first release."""

from gpuladder.config.run_settings import EnvName
from gpuladder.core.policy import DAY, BurnScope, IntentName
from gpuladder.lanes.gcp.settings import GCP_MAX_DAYS, Zone
from gpuladder.lanes.settings import Settings
from gpuladder.lanes.slurm.settings import Cluster

__all__ = ["DAY", "GCP_MAX_DAYS", "BurnScope", "Cluster", "EnvName", "IntentName", "Settings", "Zone"]
