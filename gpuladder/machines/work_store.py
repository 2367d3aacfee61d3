"""Where the gate puts a machine's work before it deletes the machine.

That is beside the stack's state if it can be, so that the owner can get what a reaper on another computer has saved."""

import hashlib
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import IO, TypeVar

from gpuladder.core.errors import GpuladderError, GuardError
from gpuladder.core.names import as_label, bare_stack
from gpuladder.core.records import Record
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import SavedFile
from gpuladder.engine.backend import Backend
from gpuladder.engine.bucket import BucketError, access_to_bucket
from gpuladder.engine.login import folder_of_backend
from gpuladder.local.files import state_path
from gpuladder.machines.stores import results_access
from gpuladder.store.access import StoreAccess
from gpuladder.store.objects import Store
from gpuladder.store.opening import open_store, store_errors_as_ours

WORK_FORMAT = 1
_FOLDER = "gpuladder-work"
_COMPONENTS = ".components"
_OUTPUTS = "outputs.json"

R = TypeVar("R", bound=Record)


class SavedWork(Record):
    """What was last found on one machine. It is a stored format."""

    format: int = WORK_FORMAT
    machine_id: str
    # Its rank, in a group.
    node: int | None = None
    # The tar file of its work, by its SHA-256. It is empty if there has never been any.
    archive: str = ""
    saved_at: float = 0
    # Whether `pull --branch` has brought that file home.
    pulled: bool = False
    # Why some or all of the work is not in it.
    failure: str = ""
    looked_at: float = 0
    # Set once the machine has then stopped: when that boot began. Until it starts again, nothing on it can change.
    last_boot: int | None = None
    # When `notify` was last told that its disk still bills.
    reminded_at: float = 0

    @property
    def archive_key(self) -> str:
        return f"archives/{as_label(self.machine_id)}-{self.archive}.tar"


class SavedOutputs(Record):
    """The outputs of a run without `results` that the gate has fetched. It is a stored format."""

    format: int = WORK_FORMAT
    run: RunHistory
    files: tuple[SavedFile, ...]
    # Where they were put, on the computer that fetched them.
    computer: str
    folder: str
    # Whether the store has them too, laid out as `results` would.
    is_in_store: bool = False


class WorkStore:
    """One stack's part. Every method raises GpuladderError or OSError."""

    def __init__(self, backend: Backend, stack: str, *, of_component: bool = False) -> None:
        """A component's project is none that `gpuladder` opens, so its work stays on this computer, for any that is."""
        self._backend, self._stack, self._of_component = backend, bare_stack(stack), of_component

    def of_machine(self, machine_id: str) -> SavedWork:
        found = (it for store in self._stores() if (it := _read(store, _key_of(machine_id), SavedWork)))
        return max(found, key=lambda it: it.looked_at, default=SavedWork(machine_id=machine_id))

    def all_work(self) -> list[tuple[SavedWork, Store]]:
        """Of each machine that the stack has had, if it held any. The newest comes first."""
        with store_errors_as_ours():
            keys = [(store, f"machines/{name}") for store in self._stores() for name in store.children("machines")]
        found = [(it, store) for store, key in keys if (it := _read(store, key, SavedWork)) and it.archive]
        return sorted(found, key=lambda pair: -pair[0].saved_at)

    def latest_outputs(self) -> SavedOutputs | None:
        found = (it for store in self._stores() if (it := _read(store, _OUTPUTS, SavedOutputs)))
        return max(found, key=lambda it: it.run.created, default=None)

    def bucket_for(self, run_id: str) -> Store | None:
        """The place of a run's outputs. None where the store is a folder, which is no better than any other."""
        access = self._shared
        return self._open(access, run_id) if access and not access.folder else None

    def add(self, machine_id: str, archive: IO[bytes], size: int, now: float, node: int | None = None) -> None:
        """It takes the place of what was saved from that machine before."""
        self.require_lasting()
        archive.seek(0)
        digest = hashlib.sha256()
        for data in iter(partial(archive.read, 1 << 20), b""):
            digest.update(data)
        before = self.of_machine(machine_id)
        work = SavedWork(
            machine_id=machine_id,
            node=node,
            archive=digest.hexdigest(),
            saved_at=now,
            looked_at=now,
            reminded_at=before.reminded_at,
        )
        archive.seek(0)
        with store_errors_as_ours():
            self.store.put_file(work.archive_key, archive, size)
        self.write(work)
        if before.archive not in ("", work.archive):
            self.store.discard(before.archive_key)

    def write(self, record: SavedWork | SavedOutputs, store: Store | None = None) -> None:
        key = _key_of(record.machine_id) if isinstance(record, SavedWork) else _OUTPUTS
        with store_errors_as_ours():
            (store or self.store).put(key, record.model_dump_json(by_alias=True).encode())

    @cached_property
    def store(self) -> Store:
        """The one that is written to."""
        access = self._shared or _on_this_computer()
        if access.folder:
            access.folder.mkdir(parents=True, exist_ok=True)
        return self._open(access)

    @property
    def where(self) -> str:
        """For the sentence that says that something was saved."""
        return "" if self._shared else f" on {socket.gethostname()}"

    def require_lasting(self) -> None:
        if not self._shared and os.environ.get("CI"):
            raise GuardError(
                "it would be saved on this CI runner alone. Set `results`, or keep the state in a folder or on S3"
            )

    @cached_property
    def _shared(self) -> StoreAccess | None:
        if self._of_component:
            return None
        url, project = self._backend.url, self._backend.project
        if url.startswith("file://"):
            return StoreAccess((folder_of_backend(project.folder, url).absolute() / ".pulumi").as_uri())
        with suppress(BucketError):
            return access_to_bucket(url)
        with suppress(GpuladderError):
            if (settings := project.settings(self._stack)).job.results:
                return results_access(project, settings, settings.job.results)
        return None

    def _stores(self) -> Iterator[Store]:
        for access in filter(None, (self._shared, _on_this_computer())):
            if access.folder is None or (access.folder / _FOLDER).is_dir():
                yield self._open(access)
        if state_path(_FOLDER).joinpath(_COMPONENTS).is_dir() and not self._of_component:
            yield open_store(_on_this_computer(), _FOLDER, _COMPONENTS, self._stack)

    def _open(self, access: StoreAccess, *below: str) -> Store:
        project = _COMPONENTS if self._of_component else self._backend.project.name
        return open_store(access, _FOLDER, project, self._stack, *below)


def _on_this_computer() -> StoreAccess:
    return StoreAccess(state_path(_FOLDER).parent.absolute().as_uri())


def _key_of(machine_id: str) -> str:
    return f"machines/{as_label(machine_id)}.json"


def _read(store: Store, key: str, model: type[R]) -> R | None:
    with store_errors_as_ours():
        written = store.get(key)
        return model.model_validate_json(written) if written else None
