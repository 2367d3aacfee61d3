"""The reaper: recovers lost runs, releases finished runs' machines, and takes expired stacks through core/gate.py."""

import getpass
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from gpuladder.core.errors import GpuladderError, LockedError, MachineError, SettingsError, combined_error
from gpuladder.core.events import StackReaped
from gpuladder.core.expiry import current_expiry, rfc3339
from gpuladder.core.gate import Outcome
from gpuladder.core.names import as_label
from gpuladder.core.ownership import release
from gpuladder.core.reaper_only import last_moment, needs_reaper
from gpuladder.core.records import Site
from gpuladder.core.reports import DeletedOrphan, ReapedStack, ReapReport
from gpuladder.engine.backend import Backend
from gpuladder.engine.login import backend_url
from gpuladder.engine.state import StackState
from gpuladder.lanes.ladder import sites_of
from gpuladder.local.timer import ProjectTimer
from gpuladder.machines.consent import Confirm, require_consent
from gpuladder.machines.context import Context
from gpuladder.machines.gated_stack import gate_of
from gpuladder.machines.inventory import Entry, Inventory, take_inventory
from gpuladder.machines.listing import row_of


def reap(context: Context, dry_run: bool, parallel: int) -> ReapReport:
    found, caller = take_inventory(context.backend, context.lanes), context.caller
    if (timer := ProjectTimer(context.project.folder)).has_started_us:
        timer.note_backend(backend_url(context.project.folder))
    # By stack, why something that has expired still bills.
    causes: dict[str, GpuladderError] = {}

    def reap_one(state: StackState) -> ReapedStack | None:
        stack, worker = state.stack, context.for_worker(state.stack)
        expired = found.has_expired(state, caller.clock.now())
        try:
            row = _tend_run(worker, found, state, expired, dry_run) if _has_runs(context, state) else None
            if expired and not (row and row.action == "released"):
                outcome = gate_of(worker, stack).reap(dry_run=dry_run)
                if outcome.action == "guarded" and _is_past_its_last_moment(found, state, caller.clock.now()):
                    gate_of(worker, stack).terminate(skip_guard=True)
                    outcome = Outcome("destroyed", f"`maxTtlDays` has passed, though: {outcome.detail}")
                row = ReapedStack(stack=stack, action=outcome.action, detail=outcome.detail)
                if outcome.failure:
                    causes[stack] = outcome.failure
                if outcome.action == "guarded":
                    from gpuladder.machines.reminders import remind

                    remind(worker, state, outcome.detail)
        # Whatever goes wrong with one stack, the others must still be reaped.
        except Exception as error:  # noqa: BLE001
            causes[stack] = error if isinstance(error, GpuladderError) else GpuladderError(repr(error))
            row = ReapedStack(stack=stack, action="failed", detail=str(causes[stack]))
        if row:
            worker.caller.reporter.emit(
                StackReaped(text=f"{row.action} ({row.detail})", action=row.action, detail=row.detail)
            )
        return row

    due = [state for state in found.states if _has_runs(context, state) or found.has_expired(state, caller.clock.now())]
    with ThreadPoolExecutor(parallel) as pool:
        rows = tuple(filter(None, pool.map(reap_one, due)))
    orphans = tuple(row_of(entry, caller.clock.now(), None, found) for entry in found.orphans)
    report = ReapReport(stacks=rows, checked=len(found.states), orphans=orphans, errors=found.errors, dry_run=dry_run)
    failed = dict(sorted(causes.items()))
    own = [] if dry_run else _own_expired_orphans(found, caller.clock.now())
    faults = [*(f"{stack} could not be reaped, and may still bill" for stack in failed), *found.reasons, *map(str, own)]
    if failure := combined_error("\n".join(faults), [*failed.values(), *found.failures.values(), *own]):
        raise failure.with_result(report)
    return report


def _is_past_its_last_moment(found: Inventory, state: StackState, now: float) -> bool:
    """For a machine whose own watchdog cannot delete it at `maxTtlDays`."""
    held = _machines_held(found, state)
    ends = [(last_moment(it.machine, state.expiry_of(it.machine) or 0), found.time_at(it.site, now)) for it in held]
    return bool(ends) and all(last and last <= at for last, at in ends)


def _machines_held(found: Inventory, state: StackState) -> list[Entry]:
    return [entry for entry in found.entries if entry.state and entry.state.stack == state.stack and not entry.gone]


def _has_runs(context: Context, state: StackState) -> bool:
    return bool(state.run or context.stores.with_what_is_known_here(state).may_have_guests)


def _tend_run(
    context: Context, found: Inventory, state: StackState, expired: bool, dry_run: bool
) -> ReapedStack | None:
    """A failure here never keeps an expired stack from the gate, and is only a warning while a machine runs that
    can end itself."""
    machines = [entry.machine for entry in _machines_held(found, state)]
    try:
        return context.runs.tend(context, state, bool(machines), dry_run)
    except LockedError as error:
        return ReapedStack(stack=state.stack, action="locked", detail=f"left alone: {error}")
    except GpuladderError as error:
        if not expired and not any(machine.active and not needs_reaper(machine) for machine in machines):
            raise
        context.reporter.warn(f"its run could not be checked, recovered or released: {error}")
        return None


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


def delete_orphan(context: Context, machine_id: str, dry_run: bool, confirm: Confirm | None = None) -> DeletedOrphan:
    backend, lanes = context.backend, context.lanes
    found = take_inventory(backend, lanes, _sites_in_settings(backend))
    matches = [entry for entry in found.entries if entry.machine.id == machine_id.strip()]
    if not matches and (failure := combined_error("\n".join(found.reasons), found.failures.values())):
        raise failure
    if len(matches) != 1:
        how_many = f"{len(matches)} machines of gpuladder's have" if matches else "No machine of gpuladder's has"
        raise MachineError(
            f"{how_many} the id {machine_id!r}, so nothing was deleted. `gpuladder list` names each orphan."
        )
    entry = matches[0]
    if entry.state:
        raise SettingsError(f"{entry.machine.label} has a stack. Run `gpuladder terminate {entry.state.stack}`.")
    row = row_of(entry, context.clock.now())
    if not dry_run:
        require_consent(confirm, f"Delete {entry.machine.label} of {row.owner}, and everything on its disk?")
        release(lanes(entry.site), entry.machine, token := entry.machine.token or "", context.caller)
        if not any(other.machine.token == token for other in found.entries if other is not entry):
            lanes(entry.site).delete_leftovers(token)
    return DeletedOrphan(**dict(row), deleted=not dry_run)
