"""Each of the API's results as text for a person, and as the document that --json prints."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

from gpuladder.core.expiry import rfc3339
from gpuladder.core.gpus import gpus_text
from gpuladder.core.machine_info import MachineInfo
from gpuladder.core.names import DEFAULT_PREFIX, short_name
from gpuladder.core.pinned_inputs import size_text
from gpuladder.core.pruning import RUNS_HEADER, Pruned, summary_of
from gpuladder.core.records import GpuUse, Record
from gpuladder.core.reports import (
    DeletedOrphan,
    DoctorReport,
    Intents,
    ListedMachine,
    Listing,
    MachineChecks,
    MachineState,
    MachineStates,
    OfferListing,
    Plan,
    PulledBranch,
    Pushed,
    ReapReport,
    SshInclude,
    Synced,
)
from gpuladder.core.still_billing import disk_bill
from gpuladder.core.tables import OFFERS_HEADER, counted, dollars, expiry_notice, group_text, offer_row, on_nodes, span
from gpuladder.local.shortcuts import NEAR_EXPIRY_SECONDS


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Styled:
    line: str
    style: str


@dataclass(frozen=True)
class Folded:
    """`whole` is shown with -v, and `brief` without."""

    brief: Sequence["Part"]
    whole: Sequence["Part"]


Part = str | Styled | Table | Folded


def as_json(result: Record) -> dict[str, Any]:
    match result:
        case Intents():
            rows = [
                {"intent": row.intent, **row.details, **row.gpus, "translatedIntent": row.translated_intent}
                for row in result.intents
            ]
            return {"intents": rows}
        case MachineState() | MachineStates() | MachineChecks() | Plan():
            return result.dump()
    return result.model_dump(mode="json", by_alias=True)


@singledispatch
def as_text(result: Record) -> Iterator[Part]:
    raise TypeError(f"{type(result).__name__} has no view")


@as_text.register
def _pruned(pruned: Pruned) -> Iterator[Part]:
    if pruned.runs and pruned.dry_run:
        yield Table(RUNS_HEADER, [it.row() for it in pruned.runs])
    yield from summary_of(pruned, "This would delete" if pruned.dry_run else "Deleted")


@as_text.register
def _machine(machine: MachineInfo) -> Iterator[Part]:
    expires = machine.expires_at.timestamp()
    expiry = f"expires {rfc3339(expires)} (in {span(expires - time.time())})"
    status = "stopped" if not machine.ssh else "ready" if machine.ready else "running, not bootstrapped"
    yield f"{machine.name} is {status}: {gpus_text(machine.gpu_count, machine.gpu_type)} on {machine.lane}"
    if machine.nodes > 1:
        group = group_text(machine.nodes, machine.interconnect)
        yield f"It has {group}. The GPUs are those of each node, and the price is for all."
    name = short_name(machine.name.removeprefix(DEFAULT_PREFIX))
    if machine.ssh:
        yield f"{f'{dollars(machine.cost_per_hour)} an hour' if machine.cost_per_hour else 'It is free'}; {expiry}"
        yield f"`gpuladder ssh {name}` opens a shell, and `gpuladder terminate {name}` ends it."
    else:
        yield f"`gpuladder resume {name}` starts it; {expiry}"


@as_text.register
def _state(machine: MachineState) -> Iterator[Part]:
    if machine.ready is not None:
        yield f"{machine.name} is {machine.state}, and {'ready' if machine.ready else 'not ready'}."
    elif machine.expires_at and machine.state == "running":
        yield f"{machine.name} is running, and expires at {rfc3339(machine.expires_at.timestamp())}."
    elif machine.expires_at:
        expires = rfc3339(machine.expires_at.timestamp())
        yield f"{machine.name} is {machine.state}. Its disk is kept, and billed, until it expires at {expires}."
    else:
        yield f"{machine.name} is {machine.state}. Nothing of it is billing."


@as_text.register
def _states(ended: MachineStates) -> Iterator[Part]:
    for machine in ended.machines:
        yield from _state(machine)
    if not ended.machines:
        yield "No machine was changed."


@as_text.register
def _synced(synced: Synced) -> Iterator[Part]:
    from gpuladder.remote.sync import Changes

    yield Changes(synced.written, synced.deleted).text("Every node of " * (synced.nodes > 1) + synced.name)


@as_text.register
def _pushed(pushed: Pushed) -> Iterator[Part]:
    pin, moved = pushed.input, f"{size_text(pushed.bytes_moved)} of it" if pushed.bytes_moved else "None of it"
    where = "every node of " * (pushed.nodes > 1) + pushed.name
    yield f"{pin.path} is on {where}: {counted(pin.files, 'file')}, {size_text(pin.size)}. {moved} was new there."


@as_text.register
def _pulled_branch(pulled: PulledBranch) -> Iterator[Part]:
    for branch in pulled.branches:
        without = "" if branch.has_history else ", as one commit: the history that it builds on is not here"
        yield f"{branch.repository} has the new branch {branch.name}{without}."
    if pulled.folder:
        yield f"{pulled.folder} has {counted(pulled.files, 'file')} that git ignores or that are too large for it."


@as_text.register
def _listing(listing: Listing) -> Iterator[Part]:
    if listing.machines:
        header: tuple[str, ...] = ("name", "lane", "state", "GPUs", "age", "left", "$/hour", "so far", "owner")
        rows = [_cells(row) for row in listing.machines]
        if any(row.gpu_use for row in listing.machines):
            header += ("GPU use",)
            rows = [[*cells, gpu_use_text(row.gpu_use)] for cells, row in zip(rows, listing.machines, strict=True)]
        yield Table(header, rows)
    elif not listing.errors:
        yield "No machines."
    yield from (f"{row.name} is {row.waiting}." for row in listing.machines if row.waiting)
    yield from (f"{row.name} has {group_text(row.nodes, row.interconnect)}." for row in listing.machines if row.members)
    for row in listing.machines:
        if row.mine and not row.orphan and row.state != "gone" and (row.seconds_left or 0) <= NEAR_EXPIRY_SECONDS:
            yield Styled(f"warning: {expiry_notice(row.name, row.stack, row.seconds_left or 0)}", "yellow")
    for row in listing.machines:
        if row.state == "stopped" and row.disk_cost_per_hour and not row.orphan:
            ending = f"`gpuladder terminate {short_name(row.stack)}` ends that, once its work is saved."
            bill = disk_bill(row.disk_cost_per_hour, int(row.host_ends_at.timestamp()) if row.host_ends_at else None)
            yield f"{row.name} is stopped, and {bill}. {ending}"
    yield from (f"* {orphan_note(row)}" for row in listing.machines if row.orphan)
    if volumes := listing.volumes:
        cost = dollars(sum(volume.cost_per_month for volume in volumes))
        yield f"Network volumes: {len(volumes)}, costing {cost} a month. `gpuladder volume list` names them."
    for burn in listing.burns:
        if burn.counted:
            yield f"{burn.lane_title} burn: {dollars(burn.counted)} an hour of a {dollars(burn.cap)} cap ({burn.scope})"
        if burn.foreign_pods:
            yield f"Other people's {burn.noun}s: {burn.foreign_pods}, burning {dollars(burn.foreign)} an hour"


@as_text.register
def _reaped(report: ReapReport) -> Iterator[Part]:
    """Each stack has had its line already, as an event."""
    if not report.stacks:
        yield f"No stack has expired ({report.checked} checked)."
    yield from (f"orphan: {orphan_note(row)}" for row in report.orphans)


@as_text.register
def _deleted(row: DeletedOrphan) -> Iterator[Part]:
    yield f"{row.name} ({row.machine_id}) {'is gone' if row.deleted else 'would be deleted'}."


@as_text.register
def _checked(report: MachineChecks) -> Iterator[Part]:
    lines = [f"{row.name}: {'ok' if row.ok else 'FAILED'}, {row.state}: {row.detail}" for row in report.machines]
    yield from lines or ["No machines."]


@as_text.register
def _doctor(report: DoctorReport) -> Iterator[Part]:
    for row in report.checks:
        verdict, style = ("FAILED", "red") if not row.ok else ("warn", "yellow") if row.warning else ("ok", "")
        yield Styled(f"{verdict:6} {row.check}: {row.detail}", style)


@as_text.register
def _plan(plan: Plan) -> Iterator[Part]:
    return ladder_table(plan)


def ladder_table(plan: Plan | OfferListing) -> Iterator[Part]:
    whole = Table(OFFERS_HEADER, [offer_row(rung, plan.hours) for rung in plan.rungs])
    tried = [row for row, rung in zip(whole.rows, plan.rungs, strict=True) if not rung.skip]
    # Where none is left, the reasons are the answer.
    if tried and (skipped := len(plan.rungs) - len(tried)):
        yield Folded([Table(OFFERS_HEADER, tried), f"{skipped} more would be skipped. -v says why."], [whole])
    else:
        yield whole
    if nodes := next((rung.nodes for rung in plan.rungs if rung.nodes), None):
        yield f"The prices are for all {nodes} nodes."
    yield from plan.notes
    yield from (Styled(f"warning: {warning}", "yellow") for warning in plan.warnings)


@as_text.register
def _intents(found: Intents) -> Iterator[Part]:
    rows = [[cell or "-" for cell in (row.intent, *row.gpus.values(), row.translated_intent)] for row in found.intents]
    yield Table(("intent", *found.lane_titles.values(), "translated to"), rows)


@as_text.register
def _include(include: SshInclude) -> Iterator[Part]:
    yield f"{include.path} includes gpuladder's hosts." if include.installed else include.line


def orphan_note(row: ListedMachine) -> str:
    whose = "is yours, perhaps from another backend" if row.mine else f"belongs to {row.owner or 'somebody unknown'}"
    advice = f"To delete it: gpuladder reap --delete {row.machine_id}"
    return f"{row.name} ({row.lane}) has no stack here, and {whose}. {advice}"


def gpu_use_text(cards: Sequence[GpuUse]) -> str:
    """Of all the cards together."""
    if not cards:
        return "-"
    used, total = (sum(getattr(card, name) for card in cards) / 1024 for name in ("used_mib", "total_mib"))
    busy = [card.percent for card in cards if card.percent is not None]
    return (f"{sum(busy) / len(busy):.0f}% " if busy else "") + f"{used:.0f}/{total:.0f}GB"


def _cells(row: ListedMachine) -> list[str]:
    left = row.seconds_left
    return [
        row.name + ("*" if row.orphan else ""),
        row.lane,
        row.state + f", {row.nodes_up}/{row.nodes} up" * (row.nodes > 1),
        on_nodes(f"{row.gpu_count}x{row.gpu_type}" if row.gpu_count else "none", row.nodes),
        span(row.age_seconds),
        "-" if left is None else "expired" if left <= 0 else span(left),
        f"{row.cost_per_hour:.2f}",
        f"~{dollars(row.cost_so_far)}",
        row.owner or "-",
    ]
