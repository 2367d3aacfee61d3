"""The machine's cache of inputs: each content once, and the lists that name it. No command is given these files.

Machines that share their caches share this one, so a file only ever appears in it whole, by a rename."""

import hashlib
import io
import os
import shutil
import socket
import subprocess
import threading
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from gpuladder.agent.folder import RunFolder, read_if_there, replace_file, waiting_for_lock
from gpuladder.agent.input_order import InputOrder
from gpuladder.agent.inputs.packs import Packs, key_of
from gpuladder.agent.inputs.spares import Spares
from gpuladder.core.job_keys import UPSTREAM_PATH
from gpuladder.core.pinned_inputs import UNKNOWN_SIZE, ListedFile, PinnedInput, files_in

# The cache gives way once less than this is free, or less than a tenth of a small disk.
_RESERVE_BYTES = 5 * 10**9
# No agent runs during the bootstrap, so nothing would give way to its install.
_FIRST_INSTALL_BYTES = 30 * 10**9
# A list that no queued run needs is held for so long after its last use, since a client may be about to submit one.
_HELD_SECONDS = 900
_LOOK_SECONDS, _MEASURE_SECONDS = 0.5, 60


class InputCache:
    def __init__(self, workspace: Path, order: InputOrder, holder: str) -> None:
        """`holder` is the id of the run, or of the push, that the inputs are for."""
        self.folder = Path(os.path.normpath(workspace / order.cache / "inputs"))
        self._workspace, self._limit, self._holder = workspace, order.workspace_bytes, holder
        self._objects, self._lists, self._holds = f"{self.folder}/objects", self.folder / "lists", self.folder / "holds"
        machine = hashlib.sha256(os.fsencode(f"{socket.gethostname()} {workspace}")).hexdigest()[:12]
        self._drafts = f"{self.folder}/drafts/{machine}"
        self.packs, self.spares = Packs(self.folder / "packs", self.draft), Spares(workspace, holder)

    def has_listing(self, pin: PinnedInput) -> bool:
        return (self._lists / pin.listing).exists()

    def add_listing(self, listing: str, content: IO[bytes]) -> None:
        for folder in (self._lists, self._holds, Path(self._drafts)):
            folder.mkdir(parents=True, exist_ok=True)
        with Path(draft := self.draft()).open("w+b") as copy:
            shutil.copyfileobj(content, copy)
            copy.seek(0)
            if hashlib.file_digest(copy, "sha256").hexdigest() != listing:
                raise OSError("the list of an input's files arrived damaged")
        Path(draft).replace(self._lists / listing)

    def listing_of(self, pin: PinnedInput) -> bytes:
        return (self._lists / pin.listing).read_bytes()

    def files(self, pin: PinnedInput) -> Iterator[ListedFile]:
        return self._files_of(self._lists / pin.listing)

    def hold(self, pin: PinnedInput) -> None:
        """Keeps its content here until `release`, for a while or for as long as its run waits."""
        Path(self._drafts).mkdir(parents=True, exist_ok=True)
        self._holds.mkdir(exist_ok=True)
        with waiting_for_lock(self.folder):
            self._hold_of(pin).touch()
            with suppress(FileNotFoundError):
                os.utime(self._lists / pin.listing)

    def release(self, pin: PinnedInput | None = None) -> None:
        for hold in [self._hold_of(pin)] if pin else self._holds.glob(f"*.{self._holder}"):
            hold.unlink(missing_ok=True)
        if not any(self._holds.glob(f"*.{self._holder}")):
            self.spares.delete()

    def is_only_for(self, pin: PinnedInput) -> bool:
        """Whether nothing else that waits to be put in its place has any of this input's content."""
        others = {self._lists / it.name.partition(".")[0] for it in self._valid_holds() if it != self._hold_of(pin)}
        ours = {file.id for file in self.files(pin) if file.size} if others else set()
        return not any(file.id in ours for listing in others if listing.exists() for file in self._files_of(listing))

    def missing(self, pin: PinnedInput) -> Iterator[tuple[int, ListedFile]]:
        """Each content that is not here, once, with the position of its file in the list."""
        if self._whole_mark(pin.listing).exists():
            return
        self.packs.refresh()
        seen = set[int]()
        for position, file in enumerate(self.files(pin)):
            if file.size and not self.has(file) and (key := key_of(file.id)) not in seen:
                seen.add(key)
                yield position, file
        if not seen:
            self._whole_mark(pin.listing).touch()

    def take_from_working_folders(self, pin: PinnedInput) -> None:
        """An earlier run here may have left the outputs that the next one needs. Each is held to its hash."""
        notes = self._workspace.glob(".gpuladder/folders/*.installed")
        folders = [self._workspace / note.stem for note in notes] if pin.path == UPSTREAM_PATH else []
        for _, file in list(self.missing(pin)) if folders else ():
            for path in (folder / file.name for folder in folders):
                with suppress(OSError):
                    if path.is_file() and path.stat().st_size == file.size and not self.has(file):
                        shutil.copyfile(path, draft := self.draft())
                        with Path(draft).open("rb") as copy:
                            if hashlib.file_digest(copy, "sha256").hexdigest() == file.id:
                                self.add(draft, file)

    def forget_what_is_whole(self) -> None:
        for mark in self._lists.glob("*.whole"):
            mark.unlink(missing_ok=True)

    def open(self, content_id: str) -> IO[bytes]:
        packed = self.packs.read(content_id)
        return Path(self.path_of(ListedFile("", 0, content_id))).open("rb") if packed is None else io.BytesIO(packed)

    def read_each(self, files: Iterable[ListedFile]) -> Iterator[bytes]:
        """For small ones. One that is not here comes as empty."""
        with self.packs.reading() as read_packed:
            for file in files:
                packed = read_packed(file.id) if file.size else b""
                yield read_if_there(Path(self.path_of(file))) if packed is None else packed

    def unpack(self, files: Iterable[ListedFile]) -> None:
        """Gives each of those contents a file of its own."""
        for data in self.packs.take_out({key_of(file.id) for file in files}):
            Path(draft := self.draft()).write_bytes(data)
            self.add(draft, ListedFile("", len(data), hashlib.sha256(data).hexdigest()))

    def path_of(self, file: ListedFile) -> str:
        """Unless it is in a pack."""
        return f"{self._objects}/{file.id[-2:]}/{file.id}"

    def has(self, file: ListedFile) -> bool:
        if self.packs.has(file.id):
            return True
        try:
            return file.size in (os.stat(self.path_of(file)).st_size, UNKNOWN_SIZE)  # noqa: PTH116
        except FileNotFoundError:
            return False

    def draft(self, file: ListedFile | None = None) -> str:
        """With a file, the place where a transfer of it goes on after a break. Otherwise one for this thread."""
        return f"{self._drafts}/{file.id if file else f'thread-{threading.get_native_id()}'}"

    def add(self, draft: str, file: ListedFile) -> None:
        try:
            os.rename(draft, self.path_of(file))  # noqa: PTH104
        except FileNotFoundError:
            Path(self.path_of(file)).parent.mkdir(parents=True, exist_ok=True)
            Path(draft).rename(self.path_of(file))

    def note_sha256(self, pin: PinnedInput, sha256: str) -> None:
        replace_file(self._lists / f"{pin.listing}.sha256", sha256.encode())

    def sha256_of(self, pin: PinnedInput) -> str:
        """Of a download from the web, once it is here."""
        return read_if_there(self._lists / f"{pin.listing}.sha256").decode()

    def make_room(self, size: int = 0) -> int:
        """Drops what was used longest ago, until that much fits beside the reserve. Returns how much is then free."""
        while (free := self.free_bytes()) < size + self.reserve_bytes():
            if not (self.spares.delete_everybodys() or self._drop_the_oldest()):
                break
        return free

    def has_room_twice(self, size: int) -> bool:
        """As things are, and as far as that is quick to tell."""
        free = min(shutil.disk_usage(it).free for it in (self.folder, self._workspace))
        is_bootstrapped = (self._workspace / ".gpuladder" / "ready").exists()
        beside = self.reserve_bytes() if is_bootstrapped else _FIRST_INSTALL_BYTES
        return free > 2 * size + beside and not self._is_part_of_a_larger_disk()

    def free_bytes(self) -> int:
        disk = shutil.disk_usage(self.folder)
        if not self._is_part_of_a_larger_disk():
            return disk.free
        assert self._limit is not None
        used = subprocess.run(["du", "-sk", "--", f"{self._workspace}/"], capture_output=True, check=False).stdout
        return min(disk.free, self._limit - 1024 * int(used.partition(b"\t")[0] or 0))

    def reserve_bytes(self) -> int:
        return min(_RESERVE_BYTES, (self._limit or shutil.disk_usage(self.folder).total) // 10)

    @contextmanager
    def giving_way(self) -> Iterator[None]:
        """While the block runs, the cache shrinks whenever its disk is about to fill."""
        over = threading.Event()

        def watch() -> None:
            while not over.wait(_MEASURE_SECONDS if self._is_part_of_a_larger_disk() else _LOOK_SECONDS):
                with suppress(OSError):
                    self.make_room()

        if self._lists.exists():
            threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def _is_part_of_a_larger_disk(self) -> bool:
        return bool(self._limit and shutil.disk_usage(self._workspace).total > 1.5 * self._limit)

    def _drop_the_oldest(self) -> bool:
        with waiting_for_lock(self.folder):
            held = {hold.name.partition(".")[0] for hold in self._valid_holds()}
            lists = sorted((it for it in self._lists.glob("*") if not it.suffix), key=lambda it: it.stat().st_mtime)
            if (oldest := next((it for it in lists if it.name not in held), None)) is None:
                return False
            self._whole_mark(oldest.name).unlink(missing_ok=True)
            needed = {key_of(file.id) for it in lists if it != oldest for file in self._files_of(it)}
            dropped = set[int]()
            for file in self._files_of(oldest):
                if file.size and (key := key_of(file.id)) not in needed:
                    dropped.add(key)
                    for path in (self.path_of(file), self.draft(file), f"{self.draft(file)}.at"):
                        Path(path).unlink(missing_ok=True)
            for _ in self.packs.take_out(dropped):
                pass
            oldest.with_suffix(".sha256").unlink(missing_ok=True)
            oldest.unlink()
        return True

    def _valid_holds(self) -> Iterator[Path]:
        for hold in self._holds.glob("*"):
            with suppress(FileNotFoundError):
                record = RunFolder(self._workspace, hold.suffix[1:]).record()
                if not record.final if record else time.time() < hold.stat().st_mtime + _HELD_SECONDS:
                    yield hold

    def _hold_of(self, pin: PinnedInput) -> Path:
        return self._holds / f"{pin.listing}.{zlib.crc32(os.fsencode(pin.path)):x}.{self._holder}"

    def _whole_mark(self, listing: str) -> Path:
        return self._lists / f"{listing}.whole"

    @staticmethod
    def _files_of(listing: Path) -> Iterator[ListedFile]:
        with listing.open("rb") as lines:
            yield from files_in(lines)
