"""`maxCost` as times, so that a machine can hold to it with no other computer involved."""

from typing import NamedTuple

from gpuladder.core.policy import Policy

# A machine that may bill for less is not worth renting.
LEAST_SECONDS = 15
# As the watchdog allows a run after an expiry.
_LEAST_SAVING_SECONDS = 120
# From the watchdog's decision until the cloud has stopped billing.
_ENDING_SECONDS = 30


class PaidTime(NamedTuple):
    """In seconds from the moment that the billing begins."""

    # The command is told to stop.
    work: float
    # The machine is stopped, even if it is still saving.
    cutoff: float


def seconds_bought(dollars: float, price: float) -> float:
    """`price` is for an hour."""
    return dollars / price * 3600


def paid_time(dollars: float, price: float, settings: Policy) -> PaidTime:
    """Saving and the guard each get their usual time, or a quarter of the whole if that is less."""
    whole = seconds_bought(dollars, price)
    guard = min(settings.guard_minutes * 60, whole / 4) if settings.guard else 0
    cutoff = whole - guard - min(_ENDING_SECONDS, whole / 10)
    saving = min(max(settings.grace_minutes * 60, _LEAST_SAVING_SECONDS), whole / 4)
    return PaidTime(cutoff - saving, cutoff)
