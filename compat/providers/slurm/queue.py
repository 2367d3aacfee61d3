"""`providers.slurm.queue` of the first release."""

from gpuladder.lanes.slurm.queue import FORMAT, comment, parse_limit, parse_queue

__all__ = ["FORMAT", "comment", "parse_limit", "parse_queue"]
