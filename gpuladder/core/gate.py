"""The gate: how `terminate`, `pulumi destroy`, the reaper and a run's end delete a machine without losing work.

It reads the expiry and the guard from the state, has a run's results saved, runs the guard, has a person's commits and
edits saved, and deletes only if the state is still the same.
The watchdog follows the same steps on the machine, in remote/scripts/watchdog.sh."""

import hashlib
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Literal, Protocol

from gpuladder.core import power
from gpuladder.core.caller import Caller
from gpuladder.core.errors import GoneError, GpuladderError, GuardError, LockedError, SettingsError
from gpuladder.core.expiry import rfc3339
from gpuladder.core.lane import Lane, LastWords
from gpuladder.core.locks import Lock, StackLockedError
from gpuladder.core.names import bare_stack
from gpuladder.core.ownership import release
from gpuladder.core.reaper_only import is_beyond_reach
from gpuladder.core.records import Claim, Found, LeaseRecord, Machine, Site
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import EndReason
from gpuladder.core.saved_state import SavedState, StateFingerprint
from gpuladder.core.still_billing import disk_bill

# How often to start again when another run changes the state in the meantime.
_ROUNDS = 3


class StackAtGate(Protocol):
    """One stack's state, settings and engine."""

    def read(self) -> SavedState:
        """Reads the state anew. It needs no passphrase, settings or writable disk."""

    def saved_guard(self, state: SavedState) -> str:
        """The guard that the state holds. Raises GuardError if it cannot be decrypted."""

    def guards_in_settings(self) -> list[str]:
        """The guards in the settings files, applied or not. Raises GuardError if one may be there but unreadable."""

    def run_guard(self, state: SavedState, command: str) -> None:
        """Runs it on the claimed machine. Raises GuardError if it fails, hangs or cannot run."""

    def save_results(self, state: SavedState, reason: EndReason, fetch: bool) -> None:
        """Ends each run that is live. Raises GuardError unless the machine then holds no only copy of any results.

        With `fetch`, results that are on the machine alone are brought here first."""

    def save_work(self, state: SavedState, found: Found | None, *, unattended: bool = False) -> None:
        """Raises GuardError unless a person's commits and edits on it are saved. None is for a disk left behind."""

    def never_handed_over(self, machine: Machine) -> bool:
        """Whether there is proof that nobody was ever given the machine, so that it holds no work."""

    def locks(self) -> list[Lock]:
        """Other runs' locks on the stack. Some backends show none until a run tries to take one."""

    def locked(self) -> AbstractContextManager[None]:
        """Locks the stack against Pulumi, on a backend where that can be done without Pulumi."""

    def destroy(self, fingerprint: StateFingerprint | None) -> None:
        """Runs `pulumi destroy`. Given a fingerprint, it deletes nothing unless the locked state matches it."""

    def delete_everything(self, state: SavedState) -> None:
        """Deletes what `destroy` would, through the clouds alone."""


@dataclass(frozen=True)
class Outcome:
    action: Literal["destroyed", "would-destroy", "kept", "guarded", "locked"]
    detail: str
    # Set if something that was to end still bills.
    failure: GpuladderError | None = None


@dataclass
class Gate:
    stack: StackAtGate
    open_lane: Callable[[Site], Lane]
    caller: Caller
    # The keys of sites that are not asked, because the user has said that they are empty.
    assumed_empty: Collection[str] = ()
    # The keys of a lease's sites that do not answer, and are known to hold nothing of it.
    silent_and_unused: Callable[[LeaseRecord], Collection[str]] = field(default=lambda _: ())

    def terminate(self, *, skip_guard: bool = False, ignore_lock: bool = False) -> None:
        """Raises, with the machine kept, unless its work is saved and every guard passes."""
        for _ in range(_ROUNDS):
            state = self.stack.read()
            self._refuse_if_locked(self.stack.locks(), self.caller.clock.now(), ignore_lock)
            guarded = not skip_guard and (self.has_guard(state) or state.run is not None or state.may_have_guests)
            if guarded or (state.logged_in_to and not skip_guard):
                machines, lookup_error = self.machines(state)
                if failure := self._failure(state, machines, EndReason.CANCEL):
                    raise GuardError(failure)
                if lookup_error and guarded:
                    raise lookup_error
            if self._delete(state, guarded, self.caller.clock.now(), ignore_lock=ignore_lock):
                return
        raise _kept_changing(state)

    def check(self) -> None:
        """For `pulumi destroy`, which holds the lock and deletes by itself. Raises GuardError unless it may."""
        state = self.stack.read()
        may_hold_work = state.logged_in_to or state.run or self.has_guard(state)
        if may_hold_work and (failure := self._failure(state, self.machines(state)[0], EndReason.CANCEL, fetch=True)):
            raise GuardError(failure)

    def reap(self, *, dry_run: bool = False) -> Outcome:
        for _ in range(_ROUNDS):
            state = self.stack.read()
            machines, lookup_error = self.machines(state)
            if lookup_error and not machines:
                raise lookup_error
            if reason := self._reason_to_keep(state, machines):
                return Outcome("kept", reason)
            now = self.open_lane(machines[0].site).now() if machines else self.caller.clock.now()
            expiry = state.expiry_of(machines[0].machine) if machines else None
            expired = f"expired at {rfc3339(expiry or state.expires or 0)}"
            try:
                self._refuse_if_locked(self.stack.locks(), now)
                if dry_run:
                    conditions = {"its run is saved": _may_hold_results(state, machines)}
                    conditions["its guard passes"] = bool(machines) and self.has_guard(state)
                    needed = " and ".join(condition for condition, applies in conditions.items() if applies)
                    return Outcome("would-destroy", expired + (needed and f"; only if {needed}"))
                # A machine that cannot be stopped would bill until somebody came for its results, and one on a
                # stranger's host may never start again.
                cannot_wait = any(found.machine.stop_erases or found.machine.host_ends for found in machines)
                failure = self._failure(state, machines, EndReason.EXPIRY, fetch=cannot_wait)
                # A guard can take minutes, in which its owner may have extended the machine.
                if failure and self._unchanged(state, now):
                    return self._stop_instead(state, machines, failure)
                if not failure and self._delete(state, True, now, only=machines, lookup_error=lookup_error):
                    return Outcome("destroyed", expired)
            except StackLockedError as error:
                return Outcome("locked", f"left alone: {error}", error if machines and not dry_run else None)
        raise _kept_changing(state)

    def release_after_run(self, run: RunHistory, has_passed: Callable[[Machine, list[str]], bool] | None) -> Outcome:
        """Deletes the machines that were rented for a run, which the caller knows to have left no only copy on them.

        `has_passed` tells whether a machine ran these guards, and found nobody's work on itself, before it stopped.
        It is None for a machine on which no command has ever started, where there is nothing to keep. The state is not
        changed."""
        state = self.stack.read()
        if not state.run or state.run.keep or not _is_its_machine(state, run):
            return Outcome("kept", "it is wanted for something else by now")
        machines, lookup_error = self.machines(state)
        ours = [found for found in machines if run.claim and found.machine.id == run.claim.machine.id]
        # A preempted machine cannot run a guard, so where there is one it stays.
        guarded, now = self.has_guard(state), self.caller.clock.now()
        retired = [found for found in machines if found.machine.id in state.run.retired and not guarded]
        self._refuse_if_locked(self.stack.locks(), now)
        retired = [found for found in retired if not self._work_failure(state, [found])]
        if ours and has_passed and not self._passed_already(state, ours[0].machine, has_passed):
            failure = self._guard_failure(state, ours) or self._work_failure(state, ours)
            if failure and self.open_lane(ours[0].site).describe(ours[0].machine) and self._unchanged(state, now):
                return self._stop_instead(state, ours, failure)
        with self.stack.locked():
            if not self._unchanged(state, now):
                raise _kept_changing(state)
            for found in (*ours, *retired):
                release(self.open_lane(found.site), found.machine, found.marker.token, self.caller)
        if lookup_error:
            raise lookup_error
        if left := [found.machine.label for found in machines if found not in (*ours, *retired)]:
            why = "cannot run the guard" if guarded else "holds commits or edits that could not be saved"
            detail = f"{', '.join(left)} {why}, so its disk is kept and still bills."
            return Outcome("guarded", f"{detail} {_how_to_force(state)}", GuardError(detail))
        return Outcome("destroyed", "its run has ended")

    def end_lost_group(self, claim: Claim) -> None:
        """Ends the billing of the nodes that a run can no longer use. Where they cannot be stopped they are deleted,
        which raises GuardError unless nothing is lost by it. The state is not changed."""
        lane = self.open_lane(claim.site)
        if not ((live := lane.describe(claim.machine)) and live.active):
            return
        found = Found(site=claim.site, machine=live, marker=claim.marker)
        try:
            power.stop(lane, found, self.caller)
        except GoneError:
            return
        except SettingsError:
            state = self.stack.read()
            if failure := self._guard_failure(state, [found]) or self._work_failure(state, [found]):
                raise GuardError(
                    f"{claim.name} has lost a node, cannot be stopped, and still bills. {failure} "
                    + _how_to_force(state)
                ) from None
            release(lane, live, claim.marker.token, self.caller)

    def machines(self, state: SavedState) -> tuple[list[Found], GpuladderError | None]:
        """The stack's machines that exist, and why a site that may hold another could not be asked."""
        claim, lease = state.claim, state.lease
        askable = claim and claim.site.key not in self.assumed_empty
        found, lookup_error = [], None
        if claim and askable and (live := self.open_lane(claim.site).describe(claim.machine)):
            as_claimed = live.model_copy(update={"marker": claim.marker})
            found = [Found(site=claim.site, machine=as_claimed, marker=claim.marker)]
            # Only a run's recovery leaves a machine beside the claimed one.
            if not (state.run and state.run.retired):
                return found, None
        unasked = {*self.assumed_empty, *(self.silent_and_unused(lease) if lease else ())}
        for site in lease.sites if lease else ():
            try:
                listed = self.open_lane(site).find(lease.token) if lease and site.key not in unasked else []
            except GpuladderError as error:
                listed, lookup_error = [], error
            listed = [machine for machine in listed if machine.id not in [it.machine.id for it in found]]
            found += [Found(site=site, machine=machine, marker=machine.marker) for machine in listed if machine.marker]
        return found, lookup_error

    def _reason_to_keep(self, state: SavedState, machines: list[Found]) -> str | None:
        """Why the stack has not expired, by each cloud's clock. A crashed run may have left a newer machine."""
        if state.lease is None:
            return "it was destroyed just now"
        if not machines and (state.expires or 0) > self.caller.clock.now():
            return "it has no machine, and has not expired"
        for found in machines:
            expires = state.expiry_of(found.machine) or state.lease.expires
            if expires > self.open_lane(found.site).now():
                return f"{found.machine.label} expires at {rfc3339(expires)}"
        return None

    def has_guard(self, state: SavedState) -> bool:
        try:
            return _may_have_lost_terms(state) or bool(self._guards(state))
        except GuardError:
            return True

    def _guards(self, state: SavedState) -> list[str]:
        """A guard counts from the moment that it is set, so the settings' must pass as well as the state's."""
        saved = self.stack.saved_guard(state) if state.guarded else ""
        return [command for command in dict.fromkeys([saved, *self.stack.guards_in_settings()]) if command]

    def _passed_already(
        self, state: SavedState, machine: Machine, has_passed: Callable[[Machine, list[str]], bool]
    ) -> bool:
        try:
            # The head's word says nothing of the work on the other nodes.
            return not (machine.active or machine.members) and has_passed(machine, self._guards(state))
        except GuardError:
            return False

    def _failure(
        self, state: SavedState, machines: list[Found], reason: EndReason, *, fetch: bool = False
    ) -> str | None:
        """Work that is not saved counts as a guard that has failed. The guard comes first, since it may push."""
        try:
            if _may_hold_results(state, machines):
                self.stack.save_results(state, reason, fetch)
        except GuardError as error:
            return str(error)
        failure = self._guard_failure(state, machines) or self._work_failure(
            state, machines, unattended=reason == EndReason.EXPIRY
        )
        # Once its run is saved a machine may release itself, through its own gate.
        return None if failure and state.run and self.machines(state) == ([], None) else failure

    def _work_failure(self, state: SavedState, machines: list[Found], *, unattended: bool = False) -> str | None:
        claim, retired = state.claim, state.run.retired if state.run else ()
        for found in machines:
            if found.machine.id == state.logged_in_to and not (state.had_login or found.machine.id in retired):
                return f"Its work cannot be saved: {_lacks_part(found.machine)}"
        # A preempted machine is started again only on its own word that it holds something.
        holding = [found for found in machines if found.machine.id in retired and self._last_words(found).has_work]
        if claim and state.had_login and claim.site.key not in self.assumed_empty and claim.machine.id not in retired:
            claimed = [found for found in machines if found.machine.id == claim.machine.id]
            if self.open_lane(claim.site).address_of_disk(claim) is None:
                holding += claimed
            else:
                self._save_work_that_outlives(state, next(iter(claimed), None), claim.workspace)
        try:
            for found in holding:
                self.stack.save_work(state, found, unattended=unattended)
        except GuardError as error:
            return str(error)
        return None

    def _save_work_that_outlives(self, state: SavedState, found: Found | None, workspace: str) -> None:
        try:
            self.stack.save_work(state, found)
        except GuardError as error:
            self.caller.reporter.warn(f"{error} Its files stay in {workspace}.")

    def _last_words(self, found: Found) -> LastWords:
        return LastWords() if found.machine.active else self.open_lane(found.site).last_words(found.machine)

    def _guard_failure(self, state: SavedState, machines: list[Found]) -> str | None:
        claimed = state.claim.machine.id if state.claim else None
        used = [f.machine for f in machines if f.machine.id == claimed or not self.stack.never_handed_over(f.machine)]
        if all(map(is_beyond_reach, used)) or not self.has_guard(state):
            return None
        if preempted := [machine.label for machine in used if state.run and machine.id in state.run.retired]:
            return f"The guard cannot run on {preempted[0]}, which was preempted and is stopped."
        if _may_have_lost_terms(state) or [machine.id for machine in used] != [claimed]:
            return f"The guard cannot run: {_lacks_part(used[0])}"
        try:
            passed = self._last_words(next(found for found in machines if found.machine.id == claimed)).guard_sha256
            for command in self._guards(state):
                if hashlib.sha256(command.encode()).hexdigest() != passed:
                    self.stack.run_guard(state, command)
        except GuardError as error:
            return str(error)
        return None

    def _stop_instead(self, state: SavedState, machines: list[Found], failure: str) -> Outcome:
        for found in machines:
            # Once it is stopped it may never start again, so as much is saved as can be.
            if found.machine.host_ends and found.machine.active:
                with suppress(GuardError):
                    self.stack.save_work(state, found, unattended=True)
        try:
            stopped = [power.stop(self.open_lane(found.site), found, self.caller) for found in machines]
            host_ends = min((machine.host_ends for machine in stopped if machine.host_ends), default=None)
            result = f"It is stopped, and {disk_bill(sum(it.disk_cost_per_hour for it in stopped), host_ends)}."
        except SettingsError:
            result = "It cannot be stopped, so its watchdog ends it; its files stay."
            if any(found.machine.stop_erases for found in machines):
                result = "A stop would erase its disk, so it still bills until it is deleted at `maxTtlDays`."
                # As much as can be saved, before that happens.
                with suppress(GuardError):
                    self.stack.save_work(state, machines[0])
        detail = f"{failure} {result} {_how_to_force(state)}"
        return Outcome("guarded", detail, GuardError(detail))

    def _delete(
        self,
        state: SavedState,
        if_unchanged: bool,
        now: float,
        *,
        ignore_lock: bool = False,
        only: list[Found] | None = None,
        lookup_error: GpuladderError | None = None,
    ) -> bool:
        """Returns False, with nothing deleted, if `if_unchanged` and the state has changed since it was read.

        Where Pulumi cannot run, the clouds are called directly. The reaper passes the machines that have expired as
        `only`. It deletes no others, unless every site has answered and no other run can be renting."""
        if if_unchanged and not self._unchanged(state, now, ignore_lock):
            return False
        try:
            if lookup_error:
                raise lookup_error
            self.stack.destroy(state.fingerprint if if_unchanged else None)
            return True
        except StackLockedError as error:
            self._refuse_if_locked(error.locks, now, ignore_lock)
            if only == []:
                raise
            destroy_error: GpuladderError = error
        except GpuladderError as error:
            destroy_error = error
        with self.stack.locked():
            self._refuse_if_locked(self.stack.locks(), now, ignore_lock)
            left = self.stack.read()
            if if_unchanged and left.version != state.version and not left.is_half_destroyed(state):
                return False
            for found in only or ():
                release(self.open_lane(found.site), found.machine, found.marker.token, self.caller)
            if lookup_error:
                raise lookup_error
            if only is None or not isinstance(destroy_error, StackLockedError):
                self.stack.delete_everything(left)
        self.caller.reporter.warn(
            f"{state.stack} was ended through its cloud, and its state still lists the machine, since "
            f"Pulumi could not run: {destroy_error}\n"
            "Once that is fixed, `gpuladder terminate` clears the state."
        )
        return True

    def _unchanged(self, state: SavedState, now: float, ignore_lock: bool = False) -> bool:
        self._refuse_if_locked(self.stack.locks(), now, ignore_lock)
        return self.stack.read().version == state.version

    def _refuse_if_locked(self, locks: list[Lock], now: float, ignore_lock: bool = False) -> None:
        if not ignore_lock and any(lock.may_be_live(now) for lock in locks):
            raise StackLockedError(self.stack.read().stack, locks)


def _may_have_lost_terms(state: SavedState) -> bool:
    """An adopted machine may have been extended or guarded in the state that was lost."""
    lease, claim = state.lease, state.claim
    return bool(lease and lease.adopted and not state.terms and (not claim or claim.machine.id == lease.adopted))


def _may_hold_results(state: SavedState, machines: list[Found]) -> bool:
    run = state.run
    on_one = run and run.claim and run.claim.machine.id in [found.machine.id for found in machines]
    return bool(run and on_one and not (run.finished and run.is_saved)) or bool(machines and state.may_have_guests)


def _is_its_machine(state: SavedState, run: RunHistory) -> bool:
    if run.is_guest:
        return bool(state.claim and run.claim and state.claim.machine.id == run.claim.machine.id)
    return state.run is not None and (state.run.id, state.run.attempt) == (run.id, run.attempt)


def _lacks_part(machine: Machine) -> str:
    return f"the state lacks part of {machine.label}, which `gpuladder provision` restores."


def _how_to_force(state: SavedState) -> str:
    return f"`gpuladder terminate {bare_stack(state.stack)} --skip-guard` deletes it all the same."


def _kept_changing(state: SavedState) -> LockedError:
    return LockedError(f"Other runs kept changing {state.stack}, so nothing was deleted. Run this again.")
