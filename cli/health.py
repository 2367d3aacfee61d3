"""`gpuladder health` and `gpuladder keys`: what the machines themselves say."""

import base64
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cli.backend import Backend
from cli.output import Output
from cli.project import find_project
from cli.remote import log_in, run_step
from cli.state import StackState
from components.payload import read_payload
from components.scripts import preflight_values, result_in
from ladder.envfile import parse_env
from ladder.errors import GpuladderError, MachineError, SettingsError
from ladder.expiry import rfc3339
from ladder.names import StackName
from ladder.power import describe_ours
from providers.lanes import Lanes
from providers.ssh import run_script

# Returns whether all is well, and a line that says how.
Probe = Callable[[Backend, StackState, Lanes], tuple[bool, str]]


def health(name: StackName | None, out: Output) -> None:
    _probe_each(name, _health, out)


def keys(name: StackName | None, push: bool, out: Output) -> None:
    def probe(backend: Backend, state: StackState, lanes: Lanes) -> tuple[bool, str]:
        settings = backend.project.settings(state.stack)
        ours = read_payload(settings, backend.project.folder).env
        if ours is None:
            raise SettingsError(f"There is no {settings.env_file} in {backend.project.folder}.")
        if push:
            from cli.lifecycle import push_keys

            push_keys(state.name, out)
        return _compare(ours, state, lanes)

    _probe_each(name, probe, out, parallel=1 if push else 8, stopped_is_fine=name is None)


def _probe_each(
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


def _health(backend: Backend, state: StackState, lanes: Lanes) -> tuple[bool, str]:
    """Preflight's own checks, without the user's command."""
    address = log_in(state, lanes)
    if not state.ready:
        return False, f"SSH works, but bootstrap has not finished. Run `gpuladder bootstrap {state.name.short}`."
    values = preflight_values(state.claimed(), backend.project.settings(state.stack)) | {"command": None}
    result = run_step(state, address, "preflight", values, 120)
    if result.status:
        return False, " ".join(result.output.split())
    if (state.expires or 0) <= lanes.clock.now():
        return False, f"it has expired. Run `gpuladder extend {state.name.short}`."
    return True, "SSH, GPUs, disk, .env and watchdog"


def _compare(ours: dict[str, str], state: StackState, lanes: Lanes) -> tuple[bool, str]:
    """Names are reported, and never values."""
    script = '. ~/.gpuladder/session.sh && echo "gpuladder-result $(base64 <"$GPULADDER_CHECKOUT/.env" | tr -d "\\n")"'
    output = run_script(log_in(state, lanes), state.private_key, script).output
    theirs = parse_env(base64.b64decode(result_in(output)), "the machine's .env")
    faults = {
        "missing": sorted(ours.keys() - theirs.keys()),
        "different": sorted(name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]),
        "only on the machine": sorted(theirs.keys() - ours.keys()),
    }
    detail = "; ".join(f"{kind}: {', '.join(names)}" for kind, names in faults.items() if names)
    return not detail, detail or f"all {len(ours)} variables match"
