"""`ladder.lane` of the first release."""

from gpuladder.core.lane import PROGRESS_SECONDS, Clock, Journal, Lane, Ledger, poll

__all__ = ["PROGRESS_SECONDS", "Clock", "Journal", "Lane", "Ledger", "poll"]
