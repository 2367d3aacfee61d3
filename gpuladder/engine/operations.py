"""`pulumi up`, `refresh` and `destroy`, through the Automation API."""

import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import pulumi
from pulumi import automation

from gpuladder.config.instructions import Instructions
from gpuladder.config.settings_file import stack_path
from gpuladder.core.caller import Caller
from gpuladder.core.errors import CredentialsError, GpuladderError, SettingsError
from gpuladder.core.locks import StackLockedError
from gpuladder.core.names import bare_stack
from gpuladder.core.saved_state import StateFingerprint
from gpuladder.engine.internals.automation import Workspace, stderr_of, without_plugin_search
from gpuladder.engine.internals.locks import locks_in_message
from gpuladder.engine.progress import EventRelay
from gpuladder.engine.project import ProjectFolder, Secret
from gpuladder.engine.queries import WRONG_PASSPHRASE, is_refusal
from gpuladder.local.files import locked, restored_on_failure


class PulumiRunner:
    """Runs Pulumi on one stack, and reports its progress to the caller."""

    def __init__(self, project: ProjectFolder, stack: str, caller: Caller, *, create: bool = False) -> None:
        project.require_matching_install()
        self._project, self._name, self._caller = project, stack, caller
        # Whether the last operation got as far as the stack's resources.
        self.began = False
        self._workspace = Workspace(project.folder)
        with _as_our_errors():
            if create:
                self._create()
            self._stack = self._workspace.open_stack(stack)

    def _create(self) -> None:
        """Two clients that recover one run both find its stack missing. At once, each would write a salt of its own.

        If the other has already begun its `up`, Pulumi reports the lock and not that the stack exists."""
        with (
            locked(f"creating-{bare_stack(self._name)}", "another command that makes the stack", self._caller),
            suppress(automation.StackAlreadyExistsError, automation.ConcurrentUpdateError),
        ):
            words = ["stack", "init", "--no-select", self._name]
            self._workspace.pulumi_command.run(words, str(self._project.folder), {})

    def configure(self, changes: Mapping[str, str | None]) -> None:
        """Sets keys in the stack's settings file. A value of None removes its key."""
        values = {
            key: automation.ConfigValue(value, secret=isinstance(value, Secret))
            for key, value in changes.items()
            if value is not None
        }
        if not changes:
            return
        with _as_our_errors(), restored_on_failure(stack_path(self._project.folder, self._name)):
            if values:
                self._stack.set_all_config(values)
            for key in changes.keys() - values.keys():
                self._stack.remove_config(key)

    @contextmanager
    def configured_unless_refused(self, changes: Mapping[str, str | None]) -> Iterator[None]:
        """Saves the changes, and undoes them if the block raises a SettingsError.

        A rejected setting that stayed in the file would fail every later command."""
        path = stack_path(self._project.folder, self._name)
        before = path.read_bytes() if path.exists() else None
        self.configure(changes)
        try:
            yield
        except SettingsError:
            if before is not None:
                path.write_bytes(before)
            raise

    def up(self, instructions: Instructions, replace: Sequence[str] = ()) -> None:
        """`replace` has the URNs of resources to replace even if unchanged."""
        action = instructions.run_action
        self._instruct(instructions, **(without_plugin_search() if action in ("tidy", "note-end") else {}))
        only = ["**::attempts"] if action == "note-end" else None
        self._run(partial(self._stack.up, replace=list(replace), target=only))

    def destroy(self, fingerprint: StateFingerprint | None = None, *, free_dead_lock: bool = True) -> None:
        """With a fingerprint, a refresh comes first, in which the providers check it against the locked state."""
        self._instruct(Instructions(fingerprint=fingerprint, gate_passed=True))
        self._run(partial(self._stack.destroy, refresh=bool(fingerprint) or None), free_dead_lock)

    def refresh(self) -> None:
        self._instruct(Instructions())
        self._run(self._stack.refresh)

    def correct_outputs(self, corrections: Callable[[], Mapping[str, object]]) -> None:
        """An `up` of the stack's outputs and of no resource. `corrections` is called with the stack locked."""

        def program() -> None:
            corrected = corrections()
            for name, output in self._workspace.stack_outputs(self._name).items():
                value = corrected.get(name, output.value)
                pulumi.export(name, pulumi.Output.secret(value) if output.secret else value)

        # For an inline program, the engine starts the providers with whichever Python is on PATH.
        self._instruct(Instructions(), PULUMI_PYTHON_CMD=sys.executable)
        self._run(partial(self._stack.up, program=program, target=["**::no-resource-has-this-name"]))

    def _instruct(self, instructions: Instructions, /, **variables: str) -> None:
        # A clone that lacks the stack's settings file must go on with the state's own encryption.
        if instructions.reads_no_settings:
            variables |= {"PULUMI_FALLBACK_TO_STATE_SECRETS_MANAGER": "true"}
        self._workspace.env_vars = instructions.model_copy(update={"json_events": True}).as_environment() | variables

    def _run(self, action: Callable[..., Any], free_dead_lock: bool = True) -> Any:
        progress = EventRelay(self._caller.reporter)
        try:
            with _waiting_for_the_engine_on_interrupt(self._caller):
                return action(on_event=progress, color="never")
        except automation.ConcurrentUpdateError as error:
            locks = locks_in_message(str(error))
            if not (free_dead_lock and locks and all(lock.dead for lock in locks)):
                raise StackLockedError(self._name, locks) from None
        except automation.CommandError as error:
            raise _about_passphrase(error) or progress.error(_error_text(error)) from None
        finally:
            self.began = progress.began
        self._caller.reporter.detail("freeing the lock of a run that died on this computer")
        with _as_our_errors():
            self._stack.cancel()
        return self._run(action, free_dead_lock=False)


@contextmanager
def _waiting_for_the_engine_on_interrupt(caller: Caller) -> Iterator[None]:
    """Ctrl-C reaches the engine too. Wait for it to exit, since it may still rent a machine in its current step."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    pressed = []

    def note(*_: object) -> None:
        pressed.append(True)
        # Only once: a second press can come while this line is being written, and a stream cannot be entered twice.
        if len(pressed) == 1:
            caller.reporter.say(
                "Pulumi finishes its current step, which may still rent a machine. Press Ctrl-C again to stop at once."
            )

    usual = signal.signal(signal.SIGINT, note)
    try:
        yield
    except automation.CommandError:
        if not pressed:
            raise
        caller.reporter.say(
            "Interrupted. A machine may be billing: `gpuladder provision` carries on, `gpuladder terminate` ends it."
        )
        raise KeyboardInterrupt from None
    finally:
        signal.signal(signal.SIGINT, usual)


@contextmanager
def _as_our_errors() -> Iterator[None]:
    try:
        yield
    except automation.CommandError as error:
        words = _error_text(error)
        raise _about_passphrase(error) or (CredentialsError if is_refusal(words) else GpuladderError)(words) from None


def _about_passphrase(error: automation.CommandError) -> SettingsError | None:
    """The engine makes this check itself, before it starts the program."""
    if re.search(
        r"(?m)^Pulumi failed: error: .*(incorrect passphrase|passphrase must be set)", words := _error_text(error)
    ):
        return SettingsError(f"{words}. {WRONG_PASSPHRASE}")
    return None


def _error_text(error: automation.CommandError) -> str:
    return f"Pulumi failed: {stderr_of(error) or 'it gave no reason, as happens with no space left on a disk.'}"
