"""Reading stacks from the state backend, without loading Pulumi's SDK or taking a lock."""

import errno
import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from gpuladder.core.errors import GpuladderError, MachineError, SettingsError, local_failure, reported_class
from gpuladder.core.locks import Lock
from gpuladder.core.names import StackName, bare_stack
from gpuladder.core.reporter import Reporter
from gpuladder.engine.binary import engine_version, find_engine
from gpuladder.engine.bucket import Bucket, BucketError
from gpuladder.engine.internals.locks import lock_folder, lock_in_folder, locks_in_folder
from gpuladder.engine.internals.state_files import (
    STATE_SUFFIXES,
    deployment_in,
    has_no_stack,
    read_state_file,
    stacks_folder,
)
from gpuladder.engine.login import backend_url, folder_of_backend, require_login
from gpuladder.engine.project import ProjectFolder
from gpuladder.engine.queries import ask_pulumi, passphrase_of
from gpuladder.engine.state import StackState, parse_state
from gpuladder.store.workers import in_background

_LOCK_BYTES = 16384


@contextmanager
def _damage_as_error(stack: str) -> Iterator[None]:
    """Reports an unreadable state. A damaged one can be JSON of any shape, so parsing it may raise any of these."""
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise SettingsError(
            f"The state of {stack} is damaged ({error}). Restore it from the backend's backup, or end its machine "
            "with `gpuladder reap --delete`."
        ) from None


def _stacks_among(files: Iterable[str]) -> list[str]:
    return sorted({name.removesuffix(end) for name in files for end in STATE_SUFFIXES if name.endswith(end)})


class Backend:
    def __init__(self, project: ProjectFolder, reporter: Reporter | None = None) -> None:
        self.project, self._reporter = project, reporter or Reporter()

    @cached_property
    def url(self) -> str:
        require_login(self.project.folder)
        url = backend_url(self.project.folder)
        try:
            find_engine(self._reporter)
            if url.startswith("file://") and (self._root(url) / stacks_folder(self.project.name)).is_dir():
                return url
            if self._is_empty_folder(url) or self._files_in_bucket():
                return url
            return str(self._pulumi("whoami", "--json")["url"])
        except SettingsError:
            # A folder backend can be read without Pulumi's CLI.
            if not url.startswith("file://") or not self._root(url).is_dir():
                raise
            return url

    def expect_an_operation(self) -> None:
        """Each begins by asking the CLI for its version, which takes as long as it does to import Pulumi's SDK."""
        with suppress(SettingsError):
            find_engine(self._reporter)
            in_background(engine_version)

    @property
    def is_read_directly(self) -> bool:
        """Whether a state without its secrets can be read with no Pulumi process."""
        return backend_url(self.project.folder).startswith("file://") or self._bucket is not None

    def state(self, stack: str) -> StackState:
        """The state with its secrets, which needs the passphrase."""
        with _damage_as_error(stack):
            return parse_state(stack, self._deployment_with_secrets(stack))

    def _deployment_with_secrets(self, stack: str) -> Any:
        """A plain file under a passphrase is decrypted here. Pulumi is asked for any other, and says what is wrong."""
        from gpuladder.engine.internals.secrets import with_secrets_shown

        if deployment := self._read_directly(stack):
            with suppress(SettingsError):
                if shown := with_secrets_shown(deployment, passphrase_of(self.project.folder)):
                    return shown
        return self._pulumi("stack", "export", "--show-secrets", "--stack", stack)["deployment"]

    def plain_state(self, stack: str) -> StackState:
        """The state without its secrets, which needs no passphrase."""
        with _damage_as_error(stack):
            return parse_state(stack, self.deployment(stack))

    def outputs(self, stack: str) -> dict[str, Any]:
        """The stack's outputs. A failed `up` leaves them stale."""
        return self.plain_state(stack).last_outputs

    def existing(self, name: StackName) -> StackState:
        return self.state(self.listed_as(name))

    def listed_as(self, name: StackName) -> str:
        if not (listed := self.find(name.stack)):
            raise MachineError(f"There is no stack {name.stack}. `gpuladder list` shows the machines that exist.")
        return listed

    def find(self, stack: str) -> str | None:
        """The name under which the backend lists the stack. One in the default organization comes first."""
        found = [listed for listed in self.names() if bare_stack(listed) == stack]
        if len(found) > 1 and stack not in found:
            raise SettingsError(f"There are several stacks: {', '.join(found)}. Choose with `pulumi org set-default`.")
        return stack if stack in found else next(iter(found), None)

    def deployment(self, stack: str, listed: Collection[str] = ()) -> dict[str, Any]:
        """The stack's export, without secrets. A plain file is read directly, and any other form through the CLI.

        `listed` has the files in a bucket, if the caller has just listed them."""
        if (deployment := self._read_directly(stack, listed)) is not None:
            return deployment
        return self._pulumi("stack", "export", "--stack", stack)["deployment"] or {}

    def _read_directly(self, stack: str, listed: Collection[str] = ()) -> dict[str, Any] | None:
        stored = self._plain_file(stack) or self._file_in_bucket(stack, listed)
        return deployment_in(stored) if stored else None

    @cached_property
    def _bucket(self) -> Bucket | None:
        with suppress(BucketError):
            return Bucket(backend_url(self.project.folder))
        return None

    def _files_in_bucket(self) -> list[str]:
        """Empty if the bucket cannot be read directly or has an older layout. Pulumi's CLI must then be asked."""
        with suppress(BucketError):
            return self._bucket.files(self.project.name) if self._bucket else []
        return []

    def _file_in_bucket(self, stack: str, listed: Collection[str]) -> dict[str, Any] | None:
        files = listed or self._files_in_bucket()
        with suppress(BucketError, ValueError):
            if self._bucket and [end for end in STATE_SUFFIXES if f"{stack}{end}" in files] == [".json"]:
                return dict(json.loads(self._bucket.read(self.project.name, [f"{stack}.json"])[0]))
        return None

    def _plain_file(self, stack: str) -> dict[str, Any] | None:
        folder = self._stacks_folder()
        if not folder or any((folder / f"{stack}{end}").exists() for end in STATE_SUFFIXES[1:]):
            return None
        no_update_is_running = all(lock.dead for lock in self.locks(stack))
        stored = read_state_file(folder / f"{stack}.json", no_update_is_running, self._reporter)
        if not isinstance(stored, dict):
            raise ValueError("it is not a JSON object")
        return stored

    def token_of(self, stack: str) -> str:
        """The lease's token. It is empty for a stack that has no lease or does not exist."""
        listed = self.find(stack)
        lease = self.plain_state(listed).lease if listed else None
        return lease.token if lease else ""

    def names(self) -> list[str]:
        if folder := self._stacks_folder():
            return sorted({path.name.removesuffix(end) for end in STATE_SUFFIXES for path in folder.glob(f"*{end}")})
        return _stacks_among(self._files_in_bucket()) or [row["name"] for row in self._listing()]

    def states(self) -> tuple[list[StackState], dict[str, GpuladderError]]:
        """The states, without secrets, of the stacks that hold a lease; and the error of each unreadable stack."""
        states, failures = self.all_states()
        return [state for state in states if state.lease], failures

    def all_states(self) -> tuple[list[StackState], dict[str, GpuladderError]]:
        folder, files, failures = self._stacks_folder(), set(self._files_in_bucket()), {}

        def read(stack: str) -> StackState:
            try:
                if not files:
                    return self.plain_state(stack)
                with _damage_as_error(stack):
                    return parse_state(stack, self.deployment(stack, files))
            except GpuladderError as error:
                failures[stack] = reported_class(error)(f"its state cannot be read: {error}")
                return StackState(stack)

        names = self.names() if folder else _stacks_among(files)
        if not (folder or names):
            names = [row["name"] for row in self._listing() if row.get("resourceCount") != 0]
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(read, names)), failures

    def repair_state_file(self, stack: str) -> None:
        """Restores a state file that a full disk has cut short, so that plain `pulumi` can open the stack too."""
        with suppress(OSError, ValueError):
            self._plain_file(stack)

    def require_disk_space(self, stack: str) -> None:
        """Raises on a full disk, where Pulumi would retry for a minute and then leave the state cut short."""
        folder = self._stacks_folder()
        size = sum(path.stat().st_size for path in folder.glob(f"{stack}.json")) if folder else 0
        if folder and shutil.disk_usage(folder).free < 2 * size + _LOCK_BYTES:
            raise local_failure(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder)))

    def locks(self, stack: str) -> list[Lock]:
        """Other processes' locks. In a bucket they cannot be seen until an update tries to take one."""
        if folder := self._lock_folder(stack):
            return locks_in_folder(folder)
        if not self.url.startswith(("https://", "http://")):
            return []
        return [Lock() for row in self._listing() if row["name"] == stack and row.get("updateInProgress")]

    def locked(self, stack: str) -> AbstractContextManager[None]:
        folder = self._lock_folder(stack)
        return lock_in_folder(folder) if folder else nullcontext()

    def _lock_folder(self, stack: str) -> Path | None:
        return lock_folder(self._root(self.url), self.project.name, stack) if self._stacks_folder() else None

    def _listing(self) -> list[dict[str, Any]]:
        return [] if self._is_empty_folder(self.url) else list(self._pulumi("stack", "ls", "--json"))

    def _is_empty_folder(self, url: str) -> bool:
        """A project's first command asks for its stacks several times, which would each start Pulumi."""
        return url.startswith("file://") and has_no_stack(self._root(url), self.project.name)

    def _root(self, url: str) -> Path:
        return folder_of_backend(self.project.folder, url)

    def _stacks_folder(self) -> Path | None:
        """The stacks' folder, if the backend is one. Reading it directly saves half a minute for 200 stacks."""
        if not self.url.startswith("file://"):
            return None
        folder = self._root(self.url) / stacks_folder(self.project.name)
        return folder if folder.is_dir() else None

    def _pulumi(self, *args: str) -> Any:
        try:
            return ask_pulumi(self.project.folder, *args)
        except SettingsError:
            # Every Pulumi command fails in a project with an invalid Pulumi.yaml, so try one without its settings.
            with suppress(OSError, SettingsError), self.project.without_settings() as bare:
                return ask_pulumi(bare.folder, *args)
            raise
