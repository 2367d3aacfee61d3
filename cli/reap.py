"""`gpuladder reap`: `pulumi destroy` for every stack that has expired."""

from concurrent.futures import ThreadPoolExecutor

from cli.backend import Backend
from cli.inventory import take_inventory
from cli.listing import orphan_note, row_of
from cli.output import Output
from cli.project import find_project
from cli.remote import check_guard
from cli.runs import Runs
from cli.state import StackState
from ladder import power
from ladder.errors import GpuladderError, GuardError, LockedError, MachineError, SettingsError, summed_up
from ladder.expiry import current_expiry, rfc3339
from ladder.ownership import release
from providers import ssh_config
from providers.lanes import Lanes

Verdict = tuple[str, str]


def reap(dry_run: bool, parallel: int, out: Output) -> None:
    backend = Backend(find_project())
    found = take_inventory(backend, Lanes(out))

    causes: dict[str, GpuladderError] = {}

    def judge(state: StackState) -> dict[str, str]:
        try:
            action, detail = _reap(backend, state.stack, dry_run, out)
        except LockedError as error:
            action, detail = "locked", f"left alone: {error}"
        # Whatever goes wrong with one stack, the others must still be reaped.
        except Exception as error:  # noqa: BLE001
            causes[state.stack] = error if isinstance(error, GpuladderError) else GpuladderError(repr(error))
            action, detail = "failed", str(causes[state.stack])
        if not out.as_json:
            out.say(f"{state.stack}: {action} ({detail})")
        return {"stack": state.stack, "action": action, "detail": detail}

    due = [state for state in found.states if state.expires and state.expires <= out.now()]
    with ThreadPoolExecutor(parallel) as pool:
        results = list(pool.map(judge, due))
    orphans = [row_of(entry, out.now()) for entry in found.orphans]
    failed = dict(sorted(causes.items()))
    faults = [*(f"{stack} could not be reaped" for stack in failed), *found.reasons]
    out.report(
        {"stacks": results, "orphans": orphans, "errors": found.errors, "dryRun": dry_run},
        *([] if due else [f"No stack has expired ({len(found.states)} checked)."]),
        *(f"orphan: {orphan_note(row)}" for row in orphans),
        failure=summed_up("\n".join(faults), [*failed.values(), *found.failures.values()]),
    )


def _reap(backend: Backend, stack: str, dry_run: bool, out: Output) -> Verdict:
    lanes = Lanes(out)
    state = _read_unlocked(backend, stack)
    if reason := _reprieve(state, lanes):
        return "kept", reason
    expired = f"expired at {rfc3339(state.expires or 0)}"
    claim = state.claim
    guarded = claim and state.guard and lanes(claim.site).describe(claim.machine)
    if dry_run:
        return "would-destroy", expired + ("; only if its guard passes" if guarded else "")
    if claim and guarded:
        try:
            check_guard(state, lanes)
            fault = None
        except GuardError as error:
            fault = str(error)
        # A guard can take minutes, in which its owner may have extended the machine.
        if _read_unlocked(backend, stack).expires != state.expires:
            return "kept", "it was extended just now"
        if fault:
            try:
                power.stop(lanes(claim.site), claim, out)
            except SettingsError:
                return "guarded", f"{fault} It cannot be stopped, so its watchdog ends it; its files stay."
            ssh_config.forget(claim.marker.token)
            return "guarded", f"{fault} It is stopped, and its disk is kept."
    Runs(backend.project, stack, lambda line: out.say(f"{stack}: {line}")).destroy(recover=False)
    return "destroyed", expired


def _read_unlocked(backend: Backend, stack: str) -> StackState:
    if backend.is_locked(stack):
        raise LockedError(f"a run holds its lock. If that run is dead, `pulumi cancel -s {stack}` frees it.")
    return backend.state(stack)


def _reprieve(state: StackState, lanes: Lanes) -> str | None:
    """A run that crashed may have claimed a younger machine than the state knows of."""
    now = lanes.clock.now()
    if state.lease is None or state.expires is None or state.expires > now:
        return "it changed just now"
    if state.claim and lanes(state.claim.site).describe(state.claim.machine):
        return None
    for site in state.lease.sites:
        for machine in lanes(site).find(state.lease.token):
            if (expires := current_expiry(machine, None)) and expires > now:
                return f"{machine.label} expires at {rfc3339(expires)}"
    return None


def delete_orphan(machine_id: str, yes: bool, dry_run: bool, out: Output) -> None:
    lanes = Lanes(out)
    found = take_inventory(Backend(find_project()), lanes)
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
