"""`cost`: the records in the backend, brought up to date with the clouds, and their own bills where they have any."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import get_args

from gpuladder.core.costs import Bill, Cost, CostRecord, Usage, key_of, usage_of
from gpuladder.core.durations import Since, start_of
from gpuladder.core.errors import GpuladderError, SettingsError
from gpuladder.core.expiry import utc
from gpuladder.core.names import as_label, bare_stack, without_spare_suffix
from gpuladder.core.records import Claim, Machine
from gpuladder.core.reports import CostKey, CostReport, CostRow
from gpuladder.core.traffic import Bucket
from gpuladder.lanes.registry import spec_of
from gpuladder.machines.context import Context
from gpuladder.machines.inventory import Entry, Inventory, take_inventory

# A lane adds this where a machine's usual name is taken, as it is by the lost machine of a run that is recovered.
_LANES_SUFFIX = re.compile(r"-(?:[0-9a-f]{4}r\d+|[0-9a-f]{6}|[0-9a-f]{8})$")


def cost_report(context: Context, since: Since, by: str) -> CostReport:
    start, by = start_of(since, context.clock.now()), by.strip().lower()
    if by not in get_args(CostKey):
        raise SettingsError(f"--by is {by[:80]!r}. Choose from {', '.join(get_args(CostKey))}.")
    found = take_inventory(context.backend, context.lanes)
    for reason in found.reasons:
        context.reporter.warn(f"a machine there may be counted for too long or not at all: {reason}")
    for entry in _members_in(found):
        for record in _from_its_runs(context, entry, "traffic"):
            context.costs.add(record)
    ever = usages_of(context, found)
    usages = {key: it for key, it in ever.items() if it.periods[-1].end >= start}
    rows_by_name = names_of_rows({it.about.name for it in ever.values()}, context.backend.names) if by == "name" else {}
    totals: dict[str, Cost] = {}
    shown: dict[str, str] = {}
    for part_key, cost in _parts(context, found, usages, start, by):
        text = rows_by_name.get(part_key, part_key)
        # A cloud's label may be all that is known of an owner.
        group = as_label(text) if by == "owner" else text
        totals[group] = totals.get(group, Cost()) + cost
        shown[group] = text if text != group else shown.get(group, text)
    rows = [
        CostRow(
            key=shown[group],
            hours=round(cost.hours, 6),
            dollars=round(cost.dollars, 6),
            stopped_hours=round(cost.stopped_hours, 6),
            estimated=cost.estimated,
        )
        for group, cost in sorted(totals.items(), key=lambda item: (0 if by == "day" else -item[1].dollars, item[0]))
    ]
    return CostReport.model_validate(
        {
            "total": round(sum(row.dollars for row in rows), 6),
            "rows": rows,
            "estimated": any(row.estimated for row in rows),
            "by": by,
            "since": utc(int(start)) if start else None,
        }
    )


def names_of_rows(machines: Collection[str], list_stacks: Callable[[], Collection[str]]) -> dict[str, str]:
    """By each machine's name, the name that it is counted under: its own, less a suffix that nobody typed."""
    stacks = cache(list_stacks)

    def without_the_lanes_suffix(name: str) -> str:
        usual = _LANES_SUFFIX.sub("", name)
        if usual == name or usual not in machines:
            return name
        # A person's own name may end alike, as one with a commit or a date in it does.
        return name if any(name.endswith(bare_stack(it)) for it in stacks() if _LANES_SUFFIX.search(it)) else usual

    return {name: without_spare_suffix(without_the_lanes_suffix(name)) for name in machines}


def _parts(
    context: Context, found: Inventory, usages: Mapping[str, Usage], since: float, by: str
) -> Iterator[tuple[str, Cost]]:
    """Each machine's cost, or by day each day's part of it, with the key of its row."""
    bills, now = _bills_of(context, found, usages, since, usages), context.clock.now()
    for key, usage in usages.items():
        if by == "day":
            days = usage.cost_by_day(now, since, bills[key])
            yield from ((f"{utc(int(midnight)):%Y-%m-%d}", cost) for midnight, cost in days.items())
        else:
            yield getattr(usage.about, by), usage.cost(now, since, bills[key])


def usages_of(context: Context, found: Inventory, *, listed_only: bool = False) -> dict[str, Usage]:
    """By `key_of` the machine. An orphan is another backend's to count, so it is only ever among the listed."""
    now, entries = context.clock.now(), {key_of(it.machine): it for it in _members_in(found)}
    records = context.costs.read(entries.keys() if listed_only else None)
    for key, entry in entries.items():
        if listed_only or entry.state or key in records:
            is_ours = bool(entry.state) or key in records
            known = records.setdefault(key, [])
            known += _news_of(context, entry, known, found.time_at(entry.site, now), keep=is_ours)
    usages = {}
    for key, known in records.items():
        site_now = now + found.clock_offsets.get(known[0].site, 0)
        if key not in entries:
            # No cloud shows it. That is not saved, since this may be the key of another account.
            known.append(known[0].model_copy(update={"change": "gone", "at": site_now, "exact": False}))
        usages[key] = usage_of(known, site_now)
    return usages


def costs_of(
    context: Context, found: Inventory, usages: Mapping[str, Usage], since: float, to_bill: Collection[str]
) -> dict[str, Cost]:
    bills, now = _bills_of(context, found, usages, since, to_bill), context.clock.now()
    costs = {key: usage.cost(now, since, bills[key]) for key, usage in usages.items()}
    for group in (entry.machine for entry in found.entries if entry.machine.members):
        costs[key_of(group)] = sum((costs.get(key_of(it), Cost()) for it in group.members or ()), Cost())
    return costs


def _members_in(found: Inventory) -> Iterator[Entry]:
    """Each member of a group has records of its own, since one may be lost or replaced."""
    for entry in found.entries:
        for member in (it for it in entry.machine.members or [entry.machine] if it.marker):
            yield replace(entry, machine=member)


def _bills_of(
    context: Context, found: Inventory, usages: Mapping[str, Usage], since: float, to_bill: Collection[str]
) -> dict[str, list[Bill]]:
    """A site is asked for its bills once, if any of `to_bill` was there."""
    bills: dict[tuple[str, str], list[Bill]] = {}
    for site in found.answered:
        if starts := [usages[key].about.claimed for key in to_bill if usages[key].about.site == site.key]:
            try:
                for bill in context.lanes(site).bills(max(since, min(starts))):
                    bills.setdefault((site.key, bill.machine_id), []).append(bill)
            except GpuladderError as error:
                context.reporter.warn(f"the bills of {site.key} could not be read, so its costs are estimates: {error}")
    return {key: bills.get((it.about.site, it.about.machine_id), []) for key, it in usages.items()}


def _news_of(context: Context, entry: Entry, known: list[CostRecord], now: float, keep: bool) -> list[CostRecord]:
    """What the listing adds to the records. Only what could not be seen again later is saved."""
    machine, state = entry.machine, entry.state
    seen = CostRecord.seen(entry.site, machine, now, gone=entry.gone)
    news = [seen or CostRecord.of(entry.site, machine, "running", now)]
    if not known and state and (claim := _claim_of(state.claim, machine)):
        price = {"price": claim.cost_per_hour, "gpu_count": claim.rung.gpu_count}
        news.append(CostRecord.of(entry.site, machine, "rented", news[0].claimed, due=state.expires, **price))
    if seen and not seen.exact:
        news += _from_its_runs(context, entry, "due")
    have = {record.key for record in known}
    is_first_boot = not any(record.change == "stopped" for record in known)
    for record in news:
        if keep and seen and record.key not in have and not (record.change == "running" and is_first_boot):
            context.costs.add(record)
    return news


def _from_its_runs(context: Context, entry: Entry, change: str) -> list[CostRecord]:
    """Only its runs tell what a machine has sent to their store, and when it has ended itself."""
    state = entry.state
    if not (state and (run := state.run) and run.claim and _claim_of(run.claim, entry.machine)):
        return []
    if change == "traffic" and not (run.results and spec_of(entry.site.lane).traffic_price(run.claim.rung, Bucket())):
        return []
    records = (it for record in context.runs.cost_records(context, state) for it in (record, *record.of_other_nodes))
    is_group = bool(run.claim.machine.members)
    return [it for it in records if it.change == change and (not is_group or it.machine_id == entry.machine.id)]


def _claim_of(claim: Claim | None, machine: Machine) -> Claim | None:
    return next((it for it in claim.nodes if it.machine.id == machine.id), None) if claim else None
