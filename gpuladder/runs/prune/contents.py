"""What one store holds, as far as a prune has to know: each run's folder, the declarations, and the shared content."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gpuladder.core.errors import CloudError, GpuladderError
from gpuladder.core.pinned_inputs import PinnedInput
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import RUN_FORMAT, Manifest, from_document
from gpuladder.store import layout
from gpuladder.store.in_use import KINDS_IN_A_STORE, InUse
from gpuladder.store.objects import StoredFile
from gpuladder.store.opening import open_store, store_errors_as_ours
from gpuladder.store.runs import RunStore
from gpuladder.store.workers import for_each

AT_ONCE = 16
_SHA256 = re.compile(r"[0-9a-f]{64}")
_IN_A_RUN = re.compile(r"/runs/(\w[\w-]*)/(.+)")
_MANIFEST = re.compile(r"attempt-(\d+)/manifest\.json")
_DECLARATION = re.compile(rf"{re.escape(layout.IN_USE)}/\w+\.([\w-]*)\.json")
# Whatever else lies in those folders is not ours to delete.
_SHARED = re.compile(rf"(?:{layout.CONTENT}|{layout.UPLOADED})/([0-9a-f]{{64}})|{layout.PIECES}/([0-9a-f]{{64}})/\d+")
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError)


@dataclass
class RunFolder:
    files: int = 0
    bytes: int = 0
    # The keys, below it, of the files that name content.
    indexes: list[str] = field(default_factory=list)
    # None where its first record is yet to be written, or it has been deleted.
    run: RunHistory | None = None
    uses: InUse = field(default_factory=InUse)
    # Why it is not known all that it uses.
    failure: GpuladderError | None = None


@dataclass(frozen=True)
class Declaration:
    file: StoredFile
    # Empty for one that is no run's.
    run_id: str


class StoreContents:
    """Every method raises GpuladderError."""

    def __init__(self, runs: RunStore) -> None:
        self.runs, self.url = runs, runs.access.url
        self.store = open_store(runs.access).by_stored_keys()
        self.folders = defaultdict[str, RunFolder](RunFolder)
        with store_errors_as_ours():
            for file in self.store.files_below("/runs"):
                if found := _IN_A_RUN.fullmatch(file.key):
                    folder = self.folders[found[1]]
                    folder.files, folder.bytes = folder.files + 1, folder.bytes + file.size
                    if found[2] in (layout.RECIPE, *layout.KEPT_CODE) or _MANIFEST.fullmatch(found[2]):
                        folder.indexes.append(found[2])
            self.folders.default_factory = None
            for_each(self.folders, self._read_folder, 1 if runs.access.folder else AT_ONCE)
            # After the folders, so that one which another prune has half deleted by now is known as such.
            self.pruned = set(self.store.children(layout.PRUNED_RUNS))

    def declarations(self) -> list[Declaration]:
        """As they are now."""
        with store_errors_as_ours():
            found = ((it, _DECLARATION.fullmatch(it.key)) for it in self.store.files_below(layout.IN_USE))
            return [Declaration(file, name[1]) for file, name in found if name]

    def read_declaration(self, declaration: Declaration) -> InUse:
        with store_errors_as_ours():
            written = self.store.get(declaration.file.key)
        try:
            # An empty one is from a computer that lost power, whose writer never went on.
            return from_document(InUse, json.loads(written or b"{}"))
        except _UNREADABLE:
            raise self.damaged(declaration.file.key) from None

    def shared_files(self) -> Iterator[tuple[str, StoredFile]]:
        """Each with the hash that it is known by."""
        with store_errors_as_ours():
            for folder in (layout.UPLOADED, layout.CONTENT, layout.PIECES):
                for file in self.store.files_below(folder):
                    if found := _SHARED.fullmatch(file.key):
                        yield found[1] or found[2], file

    def damaged(self, key: str) -> CloudError:
        return CloudError(
            f"{self.url}{key} is damaged, or is from a later release, so what it needs is not known. "
            "Upgrade gpuladder, or else repair or remove it."
        )

    def _read_folder(self, run_id: str) -> None:
        folder, top = self.folders[run_id], f"/{layout.run_folder(run_id)}"
        try:
            folder.run = self.runs.read(run_id)
        except CloudError as error:
            if type(error) is not CloudError:
                raise
            folder.failure = self.damaged(f"{top}/{layout.RECORDS}")
        if folder.run and (folder.run.format > RUN_FORMAT or folder.run.id != run_id):
            folder.run, folder.failure = None, self.damaged(f"{top}/{layout.RECORDS}")
        if folder.run:
            _add_record(folder.uses, folder.run)
        for name in folder.indexes:
            try:
                if (written := self.store.get(f"{top}/{name}")) is not None:
                    _add_index(folder, name, written)
            except _UNREADABLE:
                folder.failure = self.damaged(f"{top}/{name}")


def _add_record(uses: InUse, run: RunHistory) -> None:
    _add_inputs(uses, run.inputs)
    # Among these are the lists by which a make says which file has changed.
    uses.files.extend(filter(_SHA256.fullmatch, run.made_of.values()))
    if run.make and run.make.awaited:
        uses.files.extend(file.id for files in run.make.awaited.other_files.values() for file in files)


def _add_index(folder: RunFolder, name: str, written: bytes) -> None:
    if not _MANIFEST.fullmatch(name):
        about = json.loads(written)
        # Format 1 has its code beside the description, and no key.
        keys = about["code"] if name == layout.RECIPE else filter(None, [about.get("key")])
        folder.uses.files.extend(key.rpartition("/")[2] for key in keys)
        return
    manifest = Manifest.from_json(written)
    if manifest.format > RUN_FORMAT:
        raise ValueError
    folder.uses.files.extend(file.sha256 for file in manifest.files)
    _add_inputs(folder.uses, manifest.inputs)
    if folder.run and not folder.run.closed:
        folder.run = folder.run.with_newer_record(manifest.record)


def _add_inputs(uses: InUse, pins: Iterable[PinnedInput]) -> None:
    for pin in pins:
        (uses.listings if pin.kind in KINDS_IN_A_STORE else uses.files).append(pin.listing)
