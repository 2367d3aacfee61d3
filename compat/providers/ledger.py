"""`providers.ledger` of the first release."""

from gpuladder.core.names import attempt_group
from gpuladder.local import ledger
from gpuladder.local.ledger import Tally
from ladder._forwarding import TodaysClock
from ladder.lane import Clock

__all__ = ["FileLedger", "Tally"]


class FileLedger(ledger.FileLedger):
    def __init__(self, issue: int, cap: int, clock: Clock) -> None:
        super().__init__(attempt_group(f"issue-{issue}"), cap, TodaysClock(clock))
