"""A real stack for the gate to act on, through whatever still works of its settings, passphrase and engine."""

from contextlib import AbstractContextManager
from functools import partial

from gpuladder.core.errors import GpuladderError, GuardError, LockedError
from gpuladder.core.gate import Gate
from gpuladder.core.locks import Lock
from gpuladder.core.ownership import release
from gpuladder.core.records import Address, Claim, Found, Machine
from gpuladder.core.run_record import EndReason
from gpuladder.core.saved_state import SavedState, StateFingerprint
from gpuladder.engine.operations import PulumiRunner
from gpuladder.engine.state import StackState
from gpuladder.lanes.cleanup import assumed_empty, delete_everything, silent_and_unused, sites_assumed_empty
from gpuladder.local.journal import FileJournal, this_computer
from gpuladder.machines.context import Context
from gpuladder.machines.logins import run_guard
from gpuladder.machines.work_saving import GroupWorkSaver, WorkSaver


def gate_of(context: Context, stack: str, gated: "GatedStack | None" = None) -> Gate:
    silent = partial(silent_and_unused, open_lane=context.lanes)
    return Gate(gated or GatedStack(context, stack), context.lanes, context.caller, sites_assumed_empty(), silent)


class GatedStack:
    """Implements core.gate.StackAtGate, which documents each method."""

    def __init__(self, context: Context, stack: str) -> None:
        self._backend, self._lanes, self._caller, self._stack = context.backend, context.lanes, context.caller, stack
        self._context = context
        self._opened: StackState | None = None
        # The id of a stopped machine whose work was saved while `save_results` had it started.
        self._work_saved_on: str | None = None

    def read(self) -> StackState:
        return self._context.stores.with_what_is_known_here(self._backend.plain_state(self._stack))

    def saved_guard(self, state: SavedState) -> str:
        return self._for_the_guard(state).guard

    def guards_in_settings(self) -> list[str]:
        try:
            return self._backend.project.guards(self._stack)
        except GpuladderError as error:
            raise GuardError(f"The guard cannot run: {str(error).rstrip('.')}.") from None

    def run_guard(self, state: SavedState, command: str) -> None:
        self._caller.reporter.detail("running the guard")
        run_guard(self._for_the_guard(state), command, self._lanes)

    def save_results(self, state: SavedState, reason: EndReason, fetch: bool) -> None:
        assert isinstance(state, StackState)

        def save_work_too(claim: Claim, address: Address) -> None:
            """Each start bills, and on a market the second may find the machine's GPUs taken."""
            if state.had_login and state.claim and state.claim.machine.id == claim.machine.id:
                saver = self.work_saver(state, None)
                is_saved = isinstance(saver, WorkSaver) and saver.try_to_save_from(address)
                self._work_saved_on = claim.machine.id if is_saved else None

        self._work_saved_on = None
        self._context.runs.save_results(self._context.also_on_a_started_disk(save_work_too), state, reason, fetch)

    def save_work(self, state: SavedState, found: Found | None, *, unattended: bool = False) -> None:
        if found and found.machine.id == self._work_saved_on:
            self._work_saved_on = None
            return
        self.work_saver(state, found).save(found.machine if found else None, unattended=unattended, closing=True)

    def work_saver(self, state: SavedState, found: Found | None) -> WorkSaver | GroupWorkSaver:
        assert isinstance(state, StackState)
        claim = state.claim
        if found and not (claim and claim.machine.id == found.machine.id):
            lost = state.run.lost if state.run else ()
            claim = next((it.claim for it in lost if it.machine_id == found.machine.id), None)
        if claim is None:
            raise GuardError("It holds commits or edits, and the state knows too little of it to save them.")
        saver = GroupWorkSaver if claim.machine.members else WorkSaver
        return saver(self._context, state, claim, lambda: self.with_secrets(state).private_key)

    def never_handed_over(self, machine: Machine) -> bool:
        if machine.has_replacements:
            return False
        state = self.read()
        here = state.lease if state.computer == this_computer() else None
        return machine.never_ran or bool(here and FileJournal(here).never_handed_over(machine.id))

    def locks(self) -> list[Lock]:
        return self._backend.locks(self._stack)

    def locked(self) -> AbstractContextManager[None]:
        return self._backend.locked(self._stack)

    def destroy(self, fingerprint: StateFingerprint | None) -> None:
        project = self._backend.project
        self._backend.require_disk_space(self._stack)
        try:
            runner = PulumiRunner(project, self._stack, self._caller)
            try:
                runner.destroy(fingerprint)
            except GpuladderError as error:
                if runner.began or isinstance(error, LockedError):
                    raise
                # Pulumi may have stumbled over a settings file, of which a destroy needs nothing.
                with project.without_settings() as bare:
                    PulumiRunner(bare, self._stack, self._caller).destroy(fingerprint)
        except OSError as error:
            raise GpuladderError(str(error)) from None

    def delete_everything(self, state: SavedState) -> None:
        claim = state.claim
        if claim and not assumed_empty(claim.site.key):
            release(self._lanes(claim.site), claim.machine, claim.marker.token, self._caller)
        if state.lease:
            delete_everything(state.lease, self._lanes, self._caller)

    def with_secrets(self, state: SavedState) -> StackState:
        """Kept for as long as the state is the same, since opening it takes most of a second."""
        if self._opened is None or self._opened.version != state.version:
            self._opened = self._backend.state(self._stack)
        return self._opened

    def _for_the_guard(self, state: SavedState) -> StackState:
        try:
            return self.with_secrets(state)
        except GpuladderError as error:
            raise GuardError(f"The guard cannot run: {str(error).rstrip('.')}.") from None
