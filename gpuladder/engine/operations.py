"""`pulumi up`, `refresh` and `destroy`, through the Automation API."""

import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import pulumi
from pulumi import automation

from gpuladder.config.settings_file import stack_path
from gpuladder.core.errors import GpuladderError, SettingsError
from gpuladder.core.locks import StackLockedError
from gpuladder.core.saved_state import JUDGED_VARIABLE, Judged
from gpuladder.engine.binary import put_engine_on_path
from gpuladder.engine.progress import Progress
from gpuladder.engine.project import Project
from gpuladder.engine.queries import WRONG_PASSPHRASE
from gpuladder.engine.stack_locks import locks_in_message
from gpuladder.local.files import kept_unless_done


class _Workspace(automation.LocalWorkspace):
    def select_stack(self, stack_name: str) -> None:
        """Every call names its stack. Selecting one would change what the user's next plain `pulumi` acts on."""


class Runs:
    def __init__(self, project: Project, stack: str, say: Callable[[str], None], *, create: bool = False) -> None:
        put_engine_on_path()
        self._project, self._name, self._say = project, stack, say
        # Whether the last run got as far as the stack's resources.
        self.began = False
        self._workspace = _Workspace(work_dir=str(project.folder))
        with _explained():
            if create:
                self._workspace.pulumi_command.run(["stack", "init", "--no-select", stack], str(project.folder), {})
            self._stack = automation.Stack.select(stack, self._workspace)

    def configure(self, changes: Mapping[str, str | None]) -> None:
        """None removes a key."""
        values = {key: automation.ConfigValue(value) for key, value in changes.items() if value is not None}
        if not changes:
            return
        with _explained(), kept_unless_done(stack_path(self._project.folder, self._name)):
            if values:
                self._stack.set_all_config(values)
            for key in changes.keys() - values.keys():
                self._stack.remove_config(key)

    @contextmanager
    def trying(self, changes: Mapping[str, str | None]) -> Iterator[None]:
        """Settings that the run refuses are taken back, so that they spoil no later run."""
        path = stack_path(self._project.folder, self._name)
        before = path.read_bytes() if path.exists() else None
        self.configure(changes)
        try:
            yield
        except SettingsError:
            if before is not None:
                path.write_bytes(before)
            raise

    def up(self, env: Mapping[str, str] | None = None, replace: Sequence[str] = ()) -> dict[str, Any]:
        self._workspace.env_vars = dict(env or {})
        result = self._run(partial(self._stack.up, replace=list(replace)))
        return {name: output.value for name, output in result.outputs.items()}

    def destroy(self, judged: Judged | None = None) -> None:
        """With `judged`, a refresh comes first, in which the providers check it against the locked state."""
        self._workspace.env_vars = {JUDGED_VARIABLE: judged.model_dump_json()} if judged else {}
        self._run(partial(self._stack.destroy, show_secrets=False, refresh=bool(judged) or None))

    def refresh(self) -> None:
        self._run(partial(self._stack.refresh, show_secrets=False))

    def correct_outputs(self, corrections: Callable[[], Mapping[str, object]]) -> None:
        """An `up` of the stack's outputs and of no resource. `corrections` is called with the stack locked."""

        def program() -> None:
            corrected = corrections()
            for name, output in self._stack.outputs().items():
                value = corrected.get(name, output.value)
                pulumi.export(name, pulumi.Output.secret(value) if output.secret else value)

        # For an inline program, the engine starts the providers with whichever Python is on PATH.
        self._workspace.env_vars = {"PULUMI_PYTHON_CMD": sys.executable}
        self._run(partial(self._stack.up, program=program, target=["**::no-resource-has-this-name"]))

    def _run(self, action: Callable[..., Any], recover: bool = True) -> Any:
        progress = Progress(self._say)
        try:
            with _patient(self._say):
                return action(on_event=progress, color="never")
        except automation.ConcurrentUpdateError as error:
            locks = locks_in_message(str(error))
            if not (recover and locks and all(lock.dead for lock in locks)):
                raise StackLockedError(self._name, locks) from None
        except automation.CommandError as error:
            raise _about_passphrase(error) or progress.error(_words(error)) from None
        finally:
            self.began = progress.began
        self._say("freeing the lock of a run that died on this computer")
        with _explained():
            self._stack.cancel()
        return self._run(action, recover=False)


@contextmanager
def _patient(say: Callable[[str], None]) -> Iterator[None]:
    """Ctrl-C reaches the engine too. Leaving before it does would leave it renting, unwatched."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    pressed = []

    def note(*_: object) -> None:
        pressed.append(True)
        say("Pulumi finishes its current step, which may still rent a machine. Press Ctrl-C again to stop at once.")

    usual = signal.signal(signal.SIGINT, note)
    try:
        yield
    except automation.CommandError:
        if not pressed:
            raise
        say("Interrupted. A machine may be billing: `gpuladder provision` carries on, `gpuladder terminate` ends it.")
        raise KeyboardInterrupt from None
    finally:
        signal.signal(signal.SIGINT, usual)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except automation.CommandError as error:
        raise _about_passphrase(error) or GpuladderError(_words(error)) from None


def _about_passphrase(error: automation.CommandError) -> SettingsError | None:
    """The engine makes this check itself, before it starts the program."""
    if re.search(r"(?m)^Pulumi failed: error: .*(incorrect passphrase|passphrase must be set)", words := _words(error)):
        return SettingsError(f"{words}. {WRONG_PASSPHRASE}")
    return None


def _words(error: automation.CommandError) -> str:
    return f"Pulumi failed: {str(error).rpartition('stderr: ')[2].strip()}"
