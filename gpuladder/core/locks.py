"""Pulumi's lock on a stack, and whether it must be respected when a machine is to be ended."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpuladder.core.errors import LockedError

# A run saves new terms within minutes of its start. So a run that has held its lock this long is not extending the
# machine, even if it is still alive.
STALE_SECONDS = 3600


@dataclass(frozen=True)
class Lock:
    holder: str = "another run"
    since: float | None = None
    # Known only of a process on this computer.
    dead: bool = False

    def may_be_live(self, now: float) -> bool:
        return not self.dead and (self.since is None or now - self.since < STALE_SECONDS)


class StackLockedError(LockedError):
    def __init__(self, stack: str, locks: Iterable[Lock]) -> None:
        self.locks = list(locks) or [Lock()]
        super().__init__(
            f"{stack} is locked by {', '.join(lock.holder for lock in self.locks)}. If that run is dead, "
            f"`pulumi cancel -s {stack}` frees it, and `gpuladder terminate --ignore-lock` ends its machine as it is."
        )
