"""A real stack, as the gate wants it: through whatever still works of its settings, passphrase and engine."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from gpuladder.api.machine_access import run_guard
from gpuladder.core.errors import GpuladderError, GuardError, LockedError
from gpuladder.core.gate import Gate
from gpuladder.core.locks import Lock
from gpuladder.core.ownership import release
from gpuladder.core.records import Machine
from gpuladder.core.saved_state import Judged, Standing
from gpuladder.engine.backend import Backend
from gpuladder.engine.operations import Runs
from gpuladder.engine.state import StackState
from gpuladder.lanes.cleanup import assumed_empty, clear_away, sites_assumed_empty
from gpuladder.lanes.opened import Lanes
from gpuladder.local.journal import FileJournal, this_computer


def gate_of(backend: Backend, stack: str, lanes: Lanes, say: Callable[[str], None]) -> Gate:
    return Gate(GatedStack(backend, stack, lanes, say), lanes, lanes.clock, sites_assumed_empty())


class GatedStack:
    def __init__(self, backend: Backend, stack: str, lanes: Lanes, say: Callable[[str], None]) -> None:
        self._backend, self._stack, self._lanes, self._say = backend, stack, lanes, say
        self._opened: StackState | None = None

    def read(self) -> StackState:
        return self._backend.plain_state(self._stack)

    def saved_guard(self, state: Standing) -> str:
        return self._with_secrets(state).guard

    def guards_in_settings(self) -> list[str]:
        try:
            return self._backend.project.guards(self._stack)
        except GpuladderError as error:
            raise GuardError(f"The guard cannot run: {str(error).rstrip('.')}.") from None

    def run_guard(self, state: Standing, command: str) -> None:
        self._say("running the guard")
        run_guard(self._with_secrets(state), command, self._lanes)

    def never_handed_over(self, machine: Machine) -> bool:
        state = self.read()
        here = state.lease if state.computer == this_computer() else None
        return machine.never_ran or bool(here and FileJournal(here).never_handed_over(machine.id))

    def locks(self) -> list[Lock]:
        return self._backend.locks(self._stack)

    def locked(self) -> AbstractContextManager[None]:
        return self._backend.locked(self._stack)

    def destroy(self, judged: Judged | None) -> None:
        project = self._backend.project
        self._backend.check_room(self._stack)
        try:
            runs = Runs(project, self._stack, self._say)
            try:
                runs.destroy(judged)
            except GpuladderError as error:
                if runs.began or isinstance(error, LockedError):
                    raise
                # Pulumi may have stumbled over a settings file, of which a destroy needs nothing.
                with project.without_settings() as bare:
                    Runs(bare, self._stack, self._say).destroy(judged)
        except OSError as error:
            raise GpuladderError(str(error)) from None

    def clear_away(self, state: Standing) -> None:
        claim = state.claim
        if claim and not assumed_empty(claim.site.key):
            release(self._lanes(claim.site), claim.machine, claim.marker.token, self._lanes.clock)
        if state.lease:
            clear_away(state.lease, self._lanes, self._lanes.clock)

    def _with_secrets(self, state: Standing) -> StackState:
        """Kept for as long as the state is the same, since opening it takes most of a second."""
        if self._opened is None or self._opened.version != state.version:
            try:
                self._opened = self._backend.state(self._stack)
            except GpuladderError as error:
                raise GuardError(f"The guard cannot run: {str(error).rstrip('.')}.") from None
        return self._opened
