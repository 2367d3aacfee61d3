"""What a machine that is kept goes on costing, as part of a sentence."""

from gpuladder.core.expiry import rfc3339
from gpuladder.core.records import Claim, Machine
from gpuladder.core.tables import dollars

_HOURS_A_MONTH = 730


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
