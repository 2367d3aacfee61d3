"""Asking one machine, or all of the user's own, the same question."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cli.backend import Backend
from cli.output import Output
from cli.project import find_project
from cli.state import StackState
from ladder.errors import GpuladderError, MachineError
from ladder.expiry import rfc3339
from ladder.names import StackName
from ladder.power import describe_ours
from providers.lanes import Lanes

# Returns whether all is well, and a line that says how.
Probe = Callable[[Backend, StackState, Lanes], tuple[bool, str]]


def probe_each(
    name: StackName | None, probe: Probe, out: Output, parallel: int = 8, stopped_is_fine: bool = True
) -> None:
    """The named machine, or all of the user's own."""
    backend = Backend(find_project())
    states, failures = ([backend.existing(name)], {}) if name else backend.states()
    if not name:
        states = [s for s in states if s.claim and s.lease and s.lease.owner == backend.project.owner(s.stack)]

    def one(known: StackState) -> dict[str, Any]:
        row: dict[str, Any] = {"name": known.name.machine, "state": "unknown"}
        try:
            state, lanes = known if name else backend.state(known.stack), Lanes(out)
            claim = state.claimed()
            live = describe_ours(lanes(claim.site), claim)
            row |= {"state": live.status, "machineId": live.id, "expiresAt": rfc3339(state.expires or 0)}
            ok, detail = (True, "not checked") if stopped_is_fine and not live.active else probe(backend, state, lanes)
        except GpuladderError as error:
            ok, detail = False, str(error)
        return row | {"ok": ok, "detail": detail}

    with ThreadPoolExecutor(parallel) as pool:
        rows = list(pool.map(one, states))
    rows += [
        {"name": f"epm-{stack}", "state": "unknown", "ok": False, "detail": why} for stack, why in failures.items()
    ]
    lines = [f"{row['name']}: {'ok' if row['ok'] else 'FAILED'}, {row['state']}: {row['detail']}" for row in rows]
    out.report({"ok": all(row["ok"] for row in rows), "machines": rows}, *(lines or ["No machines."]))
    if bad := [row["name"] for row in rows if not row["ok"]]:
        raise MachineError(f"Not in order: {', '.join(bad)}.")
