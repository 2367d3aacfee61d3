"""The cap on what running pods may cost an hour."""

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
    """The running pods of a shared account: those that gpuladder manages, and other people's."""

    cap: Cap
    managed: tuple[Machine, ...]
    foreign: tuple[Machine, ...]

    @classmethod
    def of(cls, pods: Iterable[Machine], cap: Cap) -> "Burn":
        managed: list[Machine] = []
        foreign: list[Machine] = []
        for pod in pods:
            if pod.active:
                (managed if pod.marker or looks_managed(pod.name) else foreign).append(pod)
        return cls(cap, tuple(managed), tuple(foreign))

    @property
    def counted(self) -> tuple[Machine, ...]:
        return self.managed + self.foreign if self.cap.scope == "all" else self.managed

    @property
    def warning(self) -> str | None:
        if self.cap.scope == "all" or cost(self.foreign) <= self.cap.dollars:
            return None
        return (
            f"{len(self.foreign)} pods of other people burn ${cost(self.foreign):,.2f} an hour on this account; "
            "they do not count towards burnCap (burnScope: managed)"
        )

    def summary(self, price: float) -> str:
        return (
            f"${cost(self.counted):,.2f} an hour running (burnScope: {self.cap.scope}) + ${price:,.2f} "
            f"against a burnCap of ${self.cap.dollars:,.2f}"
        )

    def admit(self, price: float) -> None:
        """Raises if one more pod at this price would exceed the cap.

        Our own pods expire, so waiting may clear a cap that they fill. It cannot clear one that other people's fill."""
        if round(cost(self.counted) + price, 2) <= self.cap.dollars:
            return
        by_cost = sorted(self.counted, key=lambda pod: -(pod.cost_per_hour or 0))
        pods = [f"{pod.name} ${pod.cost_per_hour or 0:,.2f}" for pod in by_cost[:_LISTED]]
        if len(by_cost) > _LISTED:
            pods.append(f"{len(by_cost) - _LISTED} more")
        detail = f"{self.summary(price)}. Pods that count: {', '.join(pods) or 'none'}"
        counted_foreign = cost(self.foreign) if self.cap.scope == "all" else 0
        if round(counted_foreign + price, 2) > self.cap.dollars:
            fix = "Raise `burnCap`" + (" or set `burnScope: managed`" if counted_foreign else "")
            raise BurnCapError(f"Over the burn cap, which waiting cannot clear: {detail}. {fix}.")
        raise TryElsewhereError("burn-cap", detail)


def cost(pods: Iterable[Machine]) -> float:
    return round(sum(pod.cost_per_hour or 0 for pod in pods), 2)


def ahead_of(pod: Machine, pods: Iterable[Machine]) -> list[Machine]:
    """The pods that started before this one. When two runs rent at once and exceed the cap, the later gives way."""
    return [other for other in pods if other.id != pod.id and (other.started, other.id) < (pod.started, pod.id)]
