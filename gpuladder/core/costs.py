"""What a machine has cost, from the times at which it was seen to start, stop and go."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, Self

from pydantic import Field

from gpuladder.core.policy import DAY
from gpuladder.core.records import Claim, Machine, Record, Site
from gpuladder.core.run_history import RunHistory

COST_FORMAT = 1
# A cloud's bill may lag. For this long after a machine has gone, ours is taken if it is higher.
BILL_LAG_SECONDS = 6 * 3600
# Two of these are no change of state. "due" says by when the machine ends itself, in case nobody sees that happen.
# "traffic" says what the machine's uploads for one run have cost so far.
Change = Literal["rented", "running", "stopped", "gone", "due", "traffic"]


class CostRecord(Record):
    """One thing that was seen of a machine. It is a stored format, is never changed, and needs no other to be read."""

    format: int = COST_FORMAT
    # A digest of the machine's token and id.
    machine: str
    machine_id: str
    name: str
    owner: str
    lane: str
    site: str
    claimed: int
    change: Change
    # When it happened or, unless `exact`, when it was noticed.
    at: float
    exact: bool = True
    # When the boot that it is about began.
    boot: int = 0
    due: float
    gpu_count: int
    # Dollars an hour: for the machine, for its disks while it runs, and for them while it is stopped.
    price: float
    disk_price: float
    stopped_price: float
    run_id: str = ""
    traffic_dollars: float = 0
    # Each member of a group has records of its own. One that holds for them all is the first's, with the others' here.
    of_other_nodes: "tuple[CostRecord, ...]" = Field((), exclude=True)

    @classmethod
    def of(cls, site: Site, machine: Machine, change: Change, at: float, **known: object) -> Self:
        assert machine.marker is not None
        record = cls(
            machine=key_of(machine),
            machine_id=machine.id,
            name=machine.name_of_the_whole,
            owner=machine.marker.owner,
            lane=site.lane,
            site=site.key,
            claimed=machine.marker.claimed or machine.started or int(at),
            change=change,
            at=at,
            boot=machine.started,
            due=machine.marker.expires,
            gpu_count=machine.gpu_count,
            price=machine.cost_per_hour or 0,
            disk_price=machine.running_disk_cost_per_hour,
            stopped_price=machine.disk_cost_per_hour,
        )
        return record.model_copy(update=known)

    @classmethod
    def seen(cls, site: Site, machine: Machine, now: float, *, gone: bool = False, asked: bool = False) -> Self | None:
        """The machine as its cloud shows it now. `asked` says that we have just brought that about."""
        if gone:
            return cls.of(site, machine, "gone", now, exact=asked)
        if machine.status == "stopped":
            told = machine.stopped_at if (machine.stopped_at or 0) >= machine.started else None
            return cls.of(site, machine, "stopped", told or now, exact=asked or bool(told))
        return cls.of(site, machine, "running", machine.started) if machine.active and machine.started else None

    @classmethod
    def due_by(cls, claim: Claim, due: float, now: float) -> Self:
        machines = (it.machine.model_copy(update={"marker": it.marker}) for it in claim.nodes)
        first, *others = (cls.of(claim.site, machine, "due", now, due=due) for machine in machines)
        return first.model_copy(update={"of_other_nodes": tuple(others)})

    @classmethod
    def after_run(cls, run: RunHistory, now: float) -> Self | None:
        """A machine that was rented for runs ends with the last of them, once it has lingered."""
        if run.claim and run.current and run.current.ended_at and run.finished and not run.keep:
            return cls.due_by(run.claim, run.current.ended_at + run.linger_seconds, now)
        return None

    @classmethod
    def traffic_of(cls, run: RunHistory, now: float, *, whole_dollars: bool = False) -> Self | None:
        """`whole_dollars` keeps the records of a live run few, however often it is looked at."""
        claim, record = run.claim, run.current
        if not (claim and record and (spent := round(record.traffic_dollars, 4))) or (whole_dollars and spent < 1):
            return None
        machine = (head := claim.nodes[0]).machine.model_copy(update={"marker": head.marker})
        at = record.ended_at or record.checkpoint_at or now
        return cls.of(
            claim.site, machine, "traffic", at, run_id=run.id, traffic_dollars=spent // 1 if whole_dollars else spent
        )

    @property
    def key(self) -> str:
        """The same for everyone who sees the same thing, so that it is kept once. It starts with the machine's."""
        if self.change == "traffic":
            return f"{self.machine}.traffic.{self.run_id}.{self.traffic_dollars:.4f}"
        which = {"running": self.boot, "stopped": self.boot, "due": int(self.due)}.get(self.change, 0)
        return f"{self.machine}.{self.change}.{which}"


def key_of(machine: Machine) -> str:
    return hashlib.sha256(f"{machine.token} {machine.id}".encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Bill:
    """What a cloud has charged for one machine in one period."""

    machine_id: str
    start: float
    end: float
    dollars: float
    for_disks: float = 0


@dataclass(frozen=True)
class Period:
    start: float
    end: float
    running: bool
    # Dollars an hour.
    price: float

    def hours_from(self, since: float) -> float:
        return max(0, self.end - max(self.start, since)) / 3600


@dataclass(frozen=True)
class Cost:
    # Running, and stopped.
    hours: float = 0
    stopped_hours: float = 0
    dollars: float = 0
    # False only where the dollars are the cloud's own.
    estimated: bool = False

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.hours + other.hours,
            self.stopped_hours + other.stopped_hours,
            self.dollars + other.dollars,
            self.estimated or other.estimated,
        )


@dataclass(frozen=True)
class Usage:
    """One machine's life so far."""

    # The record that says most about it.
    about: CostRecord
    periods: tuple[Period, ...]
    ended: bool
    # False where it stopped or went unseen, so that a period has only an upper bound.
    exact: bool
    # When its runs' uploads were seen to have cost more, and how many dollars more.
    traffic: tuple[tuple[float, float], ...] = ()

    def cost(self, now: float, since: float = 0, bills: Sequence[Bill] = ()) -> Cost:
        """`bills` are the machine's own."""
        running = sum(period.hours_from(since) for period in self.periods if period.running)
        stopped = sum(period.hours_from(since) for period in self.periods if not period.running)
        ours = sum(period.hours_from(since) * period.price for period in self.periods)
        ours += sum(dollars for at, dollars in self.traffic if at >= since)
        if not bills:
            return Cost(running, stopped, ours, estimated=ours > 0)
        shares = [(bill, self._share_of(bill, since)) for bill in bills]
        billed = sum(bill.dollars * share for bill, share in shares)
        is_final = self.ended and now - self.periods[-1].end >= BILL_LAG_SECONDS
        if not self.exact and self.about.price:
            running = min(running, sum((it.dollars - it.for_disks) * share for it, share in shares) / self.about.price)
        dollars = max(billed, ours) if self.exact and not is_final else billed
        return Cost(running, stopped, dollars, estimated=not is_final or any(0 < share < 1 for _, share in shares))

    def cost_by_day(self, now: float, since: float = 0, bills: Sequence[Bill] = ()) -> dict[float, Cost]:
        """By the midnight in UTC that begins each day on which it existed. They add up to `cost`."""
        first = max(since, self.periods[0].start)
        midnights = range(int(first // DAY * DAY), math.ceil(max(self.periods[-1].end, first + 1)), DAY)
        whole = self.cost(now, since, bills)
        from_then_on = [whole, *(self.cost(now, midnight, bills) for midnight in midnights[1:]), Cost()]
        return {
            midnight: Cost(
                rest.hours - later.hours,
                rest.stopped_hours - later.stopped_hours,
                rest.dollars - later.dollars,
                # A bill is shared out among its days by the time, which the cloud may not have done.
                estimated=rest.estimated or later.estimated,
            )
            for midnight, (rest, later) in zip(midnights, pairwise(from_then_on), strict=True)
        }

    def _share_of(self, bill: Bill, since: float) -> float:
        """The part of the bill that is for the time from `since` on."""
        start, end = max(bill.start, self.periods[0].start), min(bill.end, self.periods[-1].end)
        if since <= start or since >= end:
            return float(since <= start)
        return (end - since) / (end - start)


def usage_of(records: Iterable[CostRecord], now: float) -> Usage:
    """The records are one machine's, in any order and perhaps repeated. Without a last "gone", it lives until `now`."""
    by_key: dict[str, CostRecord] = {}
    for record in sorted(records, key=lambda record: (not record.exact, record.at)):
        by_key.setdefault(record.key, record)
    known = sorted(by_key.values(), key=lambda record: (record.at, record.change == "gone", record.change == "stopped"))
    about = max(known, key=lambda record: (record.change == "rented", record.gpu_count, record.price))
    dues = [record.due for record in known if record.change == "due"] or [about.due]
    stopped_price = max(record.stopped_price for record in known)
    periods, exact, traffic = [], True, tuple(_traffic_in(known))
    start, running, price = float(about.claimed), True, about.price + about.disk_price
    for record in (record for record in known if record.change not in ("rented", "due", "traffic")):
        end = max(start, record.at)
        if not record.exact:
            exact = False
            end = min(end, dues[-1]) if running and dues[-1] > start else end
        periods.append(Period(start, end, running, price))
        if record.change == "gone":
            return Usage(about, tuple(periods), True, exact, traffic)
        start, running = end, record.change == "running"
        # A machine may be started without its GPUs, for its disk to be read.
        machine_price = record.price if record.gpu_count < about.gpu_count else about.price
        price = machine_price + about.disk_price if running else stopped_price
    return Usage(about, (*periods, Period(start, max(start, now), running, price)), False, exact, traffic)


def _traffic_in(records: Iterable[CostRecord]) -> Iterator[tuple[float, float]]:
    """Each record has a run's total so far, so what counts is its lead over the one before."""
    totals: dict[str, float] = {}
    for record in sorted((it for it in records if it.change == "traffic"), key=lambda it: it.traffic_dollars):
        yield record.at, record.traffic_dollars - totals.get(record.run_id, 0)
        totals[record.run_id] = record.traffic_dollars
