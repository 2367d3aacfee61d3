"""`gpuladder list`."""

from typing import Any

from gpuladder.api.inventory import Entry, take_inventory
from gpuladder.cli.output import Output, span
from gpuladder.core.burn import Burn, cap_of, cost
from gpuladder.core.errors import summed_up
from gpuladder.core.expiry import current_expiry, rfc3339
from gpuladder.core.tables import dollars
from gpuladder.engine.backend import Backend
from gpuladder.engine.project import find_project
from gpuladder.lanes.opened import Lanes


def row_of(entry: Entry, now: float) -> dict[str, Any]:
    machine, state = entry.machine, entry.state
    assert machine.marker is not None
    claim = state.claim if state and state.claim and state.claim.machine.id == machine.id else None
    price = machine.cost_per_hour or (claim.cost_per_hour if claim else 0)
    age = max(0, int(now) - (machine.marker.claimed or machine.started or int(now)))
    expires = state.expiry_of(machine) if state else current_expiry(machine, None)
    return {
        "name": machine.name,
        "stack": machine.marker.stack,
        "machineId": machine.id,
        "lane": entry.site.lane,
        "owner": machine.marker.owner,
        "state": "gone" if entry.gone else machine.status,
        "orphan": state is None,
        "gpuType": machine.gpu_type,
        "gpuCount": claim.rung.gpu_count if claim else machine.gpu_count,
        "ageSeconds": age,
        "expiresAt": expires and rfc3339(expires),
        "secondsLeft": expires and expires - int(now),
        "costPerHour": 0.0 if entry.gone else round(price if machine.active else machine.disk_cost_per_hour, 2),
        # No cloud says how long a machine stood stopped, or when it went, so this is an upper bound.
        "costSoFar": round(price * age / 3600, 2),
    }


def orphan_note(row: dict[str, Any]) -> str:
    return (
        f"{row['name']} ({row['lane']}, owner {row['owner'] or 'unknown'}) has no stack here and may be a teammate's. "
        f"To delete it: gpuladder reap --delete {row['machineId']}"
    )


def list_machines(out: Output) -> None:
    found = take_inventory(Backend(find_project()), Lanes(out))
    rows = [row_of(entry, found.time_at(entry.site, out.now())) for entry in found.entries]
    rows.sort(key=lambda row: (row["orphan"], row["name"]))
    lines = [f"* {orphan_note(row)}" for row in rows if row["orphan"]]
    report: dict[str, Any] = {"machines": rows, "burn": None, "errors": found.errors}
    if found.pods is not None:
        burn = Burn.of(found.pods, cap_of(found.settings))
        ours, theirs, cap = cost(burn.managed), cost(burn.foreign), burn.cap
        report["burn"] = {"managed": ours, "foreign": theirs, "foreignPods": len(burn.foreign)}
        report["burn"] |= {"cap": cap.dollars, "scope": cap.scope}
        lines.append(
            f"RunPod burn: {dollars(cost(burn.counted))} an hour of a {dollars(cap.dollars)} cap ({cap.scope})"
        )
        lines.append(f"Other people's pods: {len(burn.foreign)}, burning {dollars(theirs)} an hour")
    if rows and not out.as_json:
        out.table(("name", "lane", "state", "GPUs", "age", "left", "$/hour", "so far"), map(_cells, rows))
    message = "\n".join(["This list may be incomplete, since we could not ask:", *found.reasons])
    failure = summed_up(message, found.failures.values())
    out.report(report, *([] if rows or failure else ["No machines."]), *lines, failure=failure)


def _cells(row: dict[str, Any]) -> list[str]:
    left = row["secondsLeft"]
    return [
        row["name"] + ("*" if row["orphan"] else ""),
        row["lane"],
        row["state"],
        f"{row['gpuCount']}x{row['gpuType']}",
        span(row["ageSeconds"]),
        "-" if left is None else "expired" if left <= 0 else span(left),
        f"{row['costPerHour']:.2f}",
        f"{'<' if row['state'] in ('stopped', 'gone') else '~'}{dollars(row['costSoFar'])}",
    ]
