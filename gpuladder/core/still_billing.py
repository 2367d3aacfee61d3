"""What a machine that is kept goes on costing, as part of a sentence."""

from collections.abc import Collection

from gpuladder.core.errors import GpuladderError
from gpuladder.core.expiry import rfc3339
from gpuladder.core.records import Claim, Machine
from gpuladder.core.tables import dollars

_HOURS_A_MONTH = 730
_NOTHING_NEW = "Nothing new was rented."


def disk_bill(per_hour: float, host_ends: int | None = None) -> str:
    bill = f" and still bills {dollars(per_hour * _HOURS_A_MONTH)} a month" if per_hour else ""
    if host_ends is None:
        return f"its disk is kept{bill}"
    return (
        f"its disk is kept{bill}, but is no safe archive: it can be read only while nobody else has its GPUs, and "
        f"not after its host's offer ends at {rfc3339(host_ends)}"
    )


def still_bills(claim: Claim, live: Machine | None) -> str:
    if live and not live.active:
        return disk_bill(live.disk_cost_per_hour, live.host_ends)
    return "still bills" + (f", at {dollars(claim.cost_per_hour)} an hour" if claim.cost_per_hour else "")


def what_bills_after_a_failure(retired: Collection[str], error: GpuladderError | None = None) -> str:
    """For a walk that has left no machine of its own. `retired` has the ids of those that its run has lost."""
    if error and error.still_bills:
        return _NOTHING_NEW
    if retired:
        return f"{_NOTHING_NEW} A machine that the run has lost may still bill for its disk."
    return "Nothing is billing."
