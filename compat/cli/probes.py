"""`cli.probes` of the first release."""

from gpuladder.api.probes import Probe, probe_each

__all__ = ["Probe", "probe_each"]
