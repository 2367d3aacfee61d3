"""When a make rents another machine, when a job borrows one, and how a budget is shared out."""

from collections.abc import Iterable

from gpuladder.core.records import Record

# For how long a make's machine waits for its next run, so that one whose client has gone soon ends itself.
LINGER_SECONDS = 60
# Dollars an hour for a machine with no GPU, and its boot, until a run has shown them.
_CPU_PRICE = 0.1
# A job with no GPU never plans to hold one for longer.
_MOST_BORROWED_SECONDS = 120
# What a GPU counts for in sharing a budget, against a machine that has none.
_WEIGHT_OF_A_GPU = 10
# A machine ends with up to a third of its allowance unspent, since that was held back for saving.
_WORTH_GOING_ON = 0.4


class MachineFacts(Record):
    id: str
    name: str
    stack: str
    gpus: int
    # In dollars an hour, with its disk.
    price: float
    claimed: float
    # From its claim until its first command started.
    boot_seconds: float
    # Where a budget bounds it, when it ends at the latest.
    cutoff: float | None = None
    # The price is that of all of them, and the GPUs are those of each.
    nodes: int = 1

    def cost_until(self, moment: float) -> float:
        return self.price * max(0, min(moment, self.cutoff or moment) - self.claimed) / 3600


def seconds_left(expected: float | None, elapsed: float) -> float:
    """A run with no expected time is taken to be half done. One that is late is taken to need its delay again."""
    return max(expected - elapsed, elapsed - expected) if expected is not None else elapsed


def is_worth_renting(backlog_seconds: float, slots: int, boot_seconds: float) -> bool:
    """`backlog_seconds` is the work that comes before the last member that waits, on machines with so many slots."""
    return not slots or backlog_seconds / slots > boot_seconds


def seconds_to_borrow(
    machine: MachineFacts, expected: float | None, cpu_price: float | None, is_needed_later: bool
) -> float | None:
    """For how long a job with no GPU may have an idle machine that has some. None where renting is cheaper.

    A machine that a later job needs would otherwise have to boot again."""
    if expected is None or expected > _MOST_BORROWED_SECONDS:
        return None
    renting = (machine.boot_seconds + expected) * (_CPU_PRICE if cpu_price is None else cpu_price)
    renting += machine.boot_seconds * machine.price * is_needed_later
    return max(4 * expected, LINGER_SECONDS) if expected * machine.price <= renting else None


def allowance(free_dollars: float, gpus: int, gpus_of_all_wanted: Iterable[int]) -> float:
    """One machine's part of what is left of a budget, among all that may be rented now, itself included."""

    def weight(count: int) -> int:
        return count * _WEIGHT_OF_A_GPU or 1

    return free_dollars * weight(gpus) / max(weight(gpus), sum(map(weight, gpus_of_all_wanted)))


def is_worth_going_on(free_dollars: float, last_allowance: float, *, has_checkpoints: bool) -> bool:
    """For a job whose machine has used up its allowance. With no checkpoint it must get further than it did."""
    return free_dollars > last_allowance * (_WORTH_GOING_ON if has_checkpoints else 1)
