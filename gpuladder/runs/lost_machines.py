"""Machines that a run has lost and that still exist. A preempted one is often only stopped, and its disk bills."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from gpuladder.core.errors import GpuladderError
from gpuladder.core.names import short_name
from gpuladder.core.records import Claim, Machine
from gpuladder.core.run_history import RunHistory
from gpuladder.core.still_billing import still_bills
from gpuladder.runs.open_run import OpenRun


@dataclass(frozen=True)
class LeftBehind:
    claim: Claim
    # None where its cloud could not be asked.
    live: Machine | None

    @property
    def is_stopped(self) -> bool:
        return self.live is not None and not self.live.active

    def __str__(self) -> str:
        if self.live is None:
            how = "may still bill, since its cloud could not be asked"
        else:
            how = ("is stopped, and " if self.is_stopped else "") + still_bills(self.claim, self.live)
        terminate = f"gpuladder terminate {short_name(self.claim.marker.stack)}"
        return f"the earlier machine {self.claim.machine.label} {how}. `{terminate}` deletes it"


def stopped_machines_of(opened: OpenRun, run: RunHistory) -> list[LeftBehind]:
    """For `status`, which starts no Pulumi, and asks no cloud about a stack that is known to be empty."""

    def may_exist(claim: Claim) -> bool:
        backend = opened.context.backend
        if not backend.is_read_directly:
            return not run.machine_has_ended
        with suppress(GpuladderError):
            lease = backend.plain_state(listed).lease if (listed := backend.find(claim.marker.stack)) else None
            return lease is not None and lease.token == claim.marker.token
        return True

    claims = (lost.claim for lost in run.lost if lost.claim and may_exist(lost.claim))
    return [it for it in _that_exist(opened, claims) if it.is_stopped]


def add_what_still_bills(error: GpuladderError, opened: OpenRun, run: RunHistory) -> None:
    """To the error of a start that has left the run with no machine."""
    claims = [lost.claim for lost in run.lost if lost.claim]
    with suppress(GpuladderError):
        # An earlier run of the stack may have lost it.
        if (claim := opened.state.claim) and claim.machine.id in run.retired:
            claims.append(claim)
    if not (left := _that_exist(opened, claims)):
        return
    lines = [f"{sentence[0].upper()}{sentence[1:]}." for sentence in map(str, left)]
    error.cause, error.advice = "\n".join([str(error), *lines]), None
    error.machine, error.still_bills = left[0].claim.name, True


def _that_exist(opened: OpenRun, claims: Iterable[Claim]) -> list[LeftBehind]:
    found = []
    for claim in {it.machine.id: it for it in claims}.values():
        try:
            if live := opened.lanes(claim.site).describe(claim.machine):
                found.append(LeftBehind(claim, live))
        except GpuladderError:
            found.append(LeftBehind(claim, None))
    return found
