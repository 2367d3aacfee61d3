"""Asking one machine, or all of the user's own, the same question."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gpuladder.cli.output import Output
from gpuladder.core.errors import GoneError, GpuladderError, MachineError, summed_up
from gpuladder.core.expiry import rfc3339
from gpuladder.core.names import StackName
from gpuladder.core.power import describe_ours
from gpuladder.engine.backend import Backend
from gpuladder.engine.project import find_project
from gpuladder.engine.state import StackState
from gpuladder.lanes.opened import Lanes

# Returns whether all is well, and a line that says how.
Probe = Callable[[Backend, StackState, Lanes], tuple[bool, str]]


def probe_each(
    name: StackName | None, probe: Probe, out: Output, parallel: int = 8, skip_stopped: bool = False
) -> None:
    """The named machine, or all of the user's own."""
    backend = Backend(find_project())
    states, failures = ([backend.existing(name)], {}) if name else backend.states()
    if not name:
        states = [s for s in states if s.claim and s.lease and s.lease.owner == backend.project.owner(s.stack)]

    def one(known: StackState) -> tuple[dict[str, Any], GpuladderError | None]:
        row: dict[str, Any] = {"name": known.name.machine, "state": "unknown"}
        try:
            state, lanes = known if name else backend.state(known.stack), Lanes(out)
            claim = state.claimed()
            live = describe_ours(lanes(claim.site), claim)
            row |= {"state": live.status, "machineId": live.id, "expiresAt": rfc3339(state.expires or 0)}
            ok, detail = (True, "not checked") if skip_stopped and not live.active else probe(backend, state, lanes)
        except GpuladderError as error:
            return _failed(row, error)
        return (row | {"ok": True, "detail": detail}, None) if ok else _failed(row, MachineError(detail))

    with ThreadPoolExecutor(parallel) as pool:
        results = list(pool.map(one, states))
    results += [_failed({"name": f"epm-{stack}", "state": "unknown"}, error) for stack, error in failures.items()]
    rows, bad = [row for row, _ in results], {row["name"]: error for row, error in results if error}
    lines = [f"{row['name']}: {'ok' if row['ok'] else 'FAILED'}, {row['state']}: {row['detail']}" for row in rows]
    failure = summed_up(f"Not in order: {', '.join(bad)}.", bad.values())
    out.report({"ok": not bad, "machines": rows}, *(lines or ["No machines."]), failure=failure)


def _failed(row: dict[str, Any], error: GpuladderError) -> tuple[dict[str, Any], GpuladderError]:
    state = "gone" if isinstance(error, GoneError) else row["state"]
    return row | {"state": state, "ok": False, "detail": str(error)}, error
