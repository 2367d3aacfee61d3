"""The cap on what running machines may cost an hour."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpuladder.core.errors import BurnCapError, TryElsewhereError
from gpuladder.core.names import looks_managed
from gpuladder.core.policy import BurnScope, Policy
from gpuladder.core.records import Machine, Record

_LISTED = 20


class Cap(Record):
    dollars: float
    scope: BurnScope


def cap_of(settings: Policy) -> Cap:
    return Cap(dollars=settings.burn_cap, scope=settings.burn_scope)


@dataclass(frozen=True)
class Burn:
    """The running machines of a shared account: those that gpuladder manages, and other people's."""

    cap: Cap
    managed: tuple[Machine, ...]
    foreign: tuple[Machine, ...]
    # What the cloud's users call a machine.
    noun: str

    @classmethod
    def of(cls, machines: Iterable[Machine], cap: Cap, noun: str = "pod") -> "Burn":
        managed: list[Machine] = []
        foreign: list[Machine] = []
        for machine in machines:
            if machine.active:
                (managed if machine.marker or looks_managed(machine.name) else foreign).append(machine)
        return cls(cap, tuple(managed), tuple(foreign), noun)

    @property
    def counted(self) -> tuple[Machine, ...]:
        return self.managed + self.foreign if self.cap.scope == "all" else self.managed

    @property
    def warning(self) -> str | None:
        if self.cap.scope == "all" or cost(self.foreign) <= self.cap.dollars:
            return None
        return (
            f"{len(self.foreign)} {self.noun}s of other people burn ${cost(self.foreign):,.2f} an hour on this "
            "account; they do not count towards burnCap (burnScope: managed)"
        )

    def summary(self, price: float) -> str:
        return (
            f"${cost(self.counted):,.2f} an hour running (burnScope: {self.cap.scope}) + ${price:,.2f} "
            f"against a burnCap of ${self.cap.dollars:,.2f}"
        )

    def admit(self, price: float) -> None:
        """Raises if one more machine at this price would exceed the cap.

        Ours expire, so waiting may clear a cap that they fill. It cannot clear one that other people's fill."""
        if round(cost(self.counted) + price, 2) <= self.cap.dollars:
            return
        by_cost = sorted(self.counted, key=lambda machine: -(machine.cost_per_hour or 0))
        machines = [f"{machine.name} ${machine.cost_per_hour or 0:,.2f}" for machine in by_cost[:_LISTED]]
        if len(by_cost) > _LISTED:
            machines.append(f"{len(by_cost) - _LISTED} more")
        detail = (
            f"{self.summary(price)}. {self.noun[0].upper()}{self.noun[1:]}s that count: {', '.join(machines) or 'none'}"
        )
        counted_foreign = cost(self.foreign) if self.cap.scope == "all" else 0
        if round(counted_foreign + price, 2) > self.cap.dollars:
            fix = "Raise `burnCap`" + (" or set `burnScope: managed`" if counted_foreign else "")
            raise BurnCapError(f"Over the burn cap, which waiting cannot clear: {detail}. {fix}.")
        raise TryElsewhereError("burn-cap", detail)


def cost(machines: Iterable[Machine]) -> float:
    return round(sum(machine.cost_per_hour or 0 for machine in machines), 2)


def ahead_of(machine: Machine, machines: Iterable[Machine]) -> list[Machine]:
    """The machines that started before this one. When two runs rent at once and exceed the cap, the later gives way."""
    return [
        other
        for other in machines
        if other.id != machine.id and (other.started, other.id) < (machine.started, machine.id)
    ]
