"""`gpuladder reap`: every stack that has expired goes through the gate."""

import getpass
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from gpuladder.api.gated_stack import gate_of
from gpuladder.api.inventory import Inventory, take_inventory
from gpuladder.api.listing import orphan_note, row_of
from gpuladder.cli.output import Output
from gpuladder.core.errors import GpuladderError, MachineError, SettingsError, summed_up
from gpuladder.core.expiry import current_expiry, rfc3339
from gpuladder.core.names import as_label
from gpuladder.core.ownership import release
from gpuladder.core.records import Site
from gpuladder.engine.backend import Backend
from gpuladder.engine.project import find_project
from gpuladder.engine.state import StackState
from gpuladder.lanes.ladder import sites_of
from gpuladder.lanes.opened import Lanes


def reap(dry_run: bool, parallel: int, out: Output) -> None:
    backend = Backend(find_project())
    found = take_inventory(backend, Lanes(out))
    # Why something that has expired still bills.
    causes: dict[str, GpuladderError] = {}

    def judge(state: StackState) -> dict[str, str]:
        stack = state.stack
        try:
            gate = gate_of(backend, stack, Lanes(out), lambda line: out.say(f"{stack}: {line}"))
            outcome = gate.reap(dry_run=dry_run)
            action, detail = str(outcome.action), outcome.detail
            if outcome.failure:
                causes[stack] = outcome.failure
        # Whatever goes wrong with one stack, the others must still be reaped.
        except Exception as error:  # noqa: BLE001
            causes[stack] = error if isinstance(error, GpuladderError) else GpuladderError(repr(error))
            action, detail = "failed", str(causes[stack])
        if not out.as_json:
            out.say(f"{stack}: {action} ({detail})")
        return {"stack": stack, "action": action, "detail": detail}

    due = [state for state in found.states if found.has_expired(state, out.now())]
    with ThreadPoolExecutor(parallel) as pool:
        results = list(pool.map(judge, due))
    orphans = [row_of(entry, out.now()) for entry in found.orphans]
    failed = dict(sorted(causes.items()))
    own = [] if dry_run else _own_expired_orphans(found, out.now())
    faults = [*(f"{stack} could not be reaped, and may still bill" for stack in failed), *found.reasons, *map(str, own)]
    out.report(
        {"stacks": results, "orphans": orphans, "errors": found.errors, "dryRun": dry_run},
        *([] if due else [f"No stack has expired ({len(found.states)} checked)."]),
        *(f"orphan: {orphan_note(row)}" for row in orphans),
        failure=summed_up("\n".join(faults), [*failed.values(), *found.failures.values(), *own]),
    )


def _own_expired_orphans(found: Inventory, now: float) -> list[MachineError]:
    """They are not deleted, since a lost state may have extended them. A teammate's are the teammate's to reap."""
    return [
        MachineError(
            f"{entry.machine.label} is yours, has no stack here, was to expire at {rfc3339(expires)} and still bills"
        )
        for entry in found.orphans
        if (marker := entry.machine.marker)
        and as_label(marker.owner) == as_label(found.settings.owner or getpass.getuser())
        and (expires := current_expiry(entry.machine, None))
        and expires <= found.time_at(entry.site, now)
    ]


def _sites_in_settings(backend: Backend) -> list[Site]:
    """A stack whose state was lost may name a cluster or a project that the team's defaults do not."""
    sites: list[Site] = []
    for stack in backend.names():
        with suppress(GpuladderError):
            sites += sites_of(backend.project.settings(stack), os.environ)
    return sites


def delete_orphan(machine_id: str, yes: bool, dry_run: bool, out: Output) -> None:
    backend, lanes = Backend(find_project()), Lanes(out)
    found = take_inventory(backend, lanes, _sites_in_settings(backend))
    matches = [entry for entry in found.entries if entry.machine.id == machine_id.strip()]
    if not matches and (failure := summed_up("\n".join(found.reasons), found.failures.values())):
        raise failure
    if len(matches) != 1:
        raise MachineError(f"{len(matches)} machines with a gpuladder marker have the id {machine_id!r}; it takes one.")
    entry = matches[0]
    if entry.state:
        raise SettingsError(f"{entry.machine.label} has a stack. Run `gpuladder terminate {entry.state.stack}`.")
    row = row_of(entry, out.now())
    if not dry_run:
        out.confirm(f"Delete {entry.machine.label} of {row['owner']}, and everything on its disk?", yes)
        release(lanes(entry.site), entry.machine, entry.machine.token or "", out)
    out.report(row | {"deleted": not dry_run}, f"{entry.machine.label} {'would be deleted' if dry_run else 'is gone'}.")
