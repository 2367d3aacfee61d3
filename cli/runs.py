"""`pulumi up` and `pulumi destroy`, through the Automation API."""

import os
import re
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pulumi import automation

from cli.engine import put_engine_on_path
from cli.progress import Progress
from cli.project import Project
from ladder.errors import GpuladderError, LockedError, SettingsError
from providers.settings_file import stack_path


class _Workspace(automation.LocalWorkspace):
    def select_stack(self, stack_name: str) -> None:
        """Every call names its stack. Selecting one would change what the user's next plain `pulumi` acts on."""


class Runs:
    def __init__(self, project: Project, stack: str, say: Callable[[str], None], *, create: bool = False) -> None:
        put_engine_on_path()
        self._project, self._name, self._say = project, stack, say
        self._workspace = _Workspace(work_dir=str(project.folder))
        with _explained():
            if create:
                self._workspace.pulumi_command.run(["stack", "init", "--no-select", stack], str(project.folder), {})
            self._stack = automation.Stack.select(stack, self._workspace)

    def configure(self, changes: Mapping[str, str | None]) -> None:
        """None removes a key."""
        values = {key: automation.ConfigValue(value) for key, value in changes.items() if value is not None}
        with _explained():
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
        result = self._run(lambda progress: self._stack.up(on_event=progress, color="never", replace=list(replace)))
        return {name: output.value for name, output in result.outputs.items()}

    def destroy(self, *, recover: bool = True) -> None:
        self._run(lambda progress: self._stack.destroy(on_event=progress, color="never", show_secrets=False), recover)

    def _run(self, action: Callable[[Progress], Any], recover: bool = True) -> Any:
        progress = Progress(self._say)
        try:
            with _patient(self._say):
                return action(progress)
        except automation.ConcurrentUpdateError as error:
            holders = re.findall(r"created by \S+@(\S+) \(pid (\d+)\)", str(error))
            if not (recover and holders and all(_dead_here(host, int(pid)) for host, pid in holders)):
                who = ", ".join(f"process {pid} on {host}" for host, pid in holders) or "another run"
                raise LockedError(
                    f"{self._name} is locked by {who}. If that run is dead, `pulumi cancel -s {self._name}` frees it."
                ) from None
        except automation.CommandError as error:
            raise _about_passphrase(error) or progress.error(_words(error)) from None
        self._say("freeing the lock of a run that died on this computer")
        with _explained():
            self._stack.cancel()
        return self._run(action, recover=False)


def _dead_here(host: str, pid: int) -> bool:
    if host != socket.gethostname():
        return False
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        return False
    # A dead run that nobody has waited for, as in a container with no init, is still listed.
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False)
    return state.stdout.strip().startswith("Z")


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
        return SettingsError(f"{words}. Export the stack's PULUMI_CONFIG_PASSPHRASE.")
    return None


def _words(error: automation.CommandError) -> str:
    return f"Pulumi failed: {str(error).rpartition('stderr: ')[2].strip()}"
