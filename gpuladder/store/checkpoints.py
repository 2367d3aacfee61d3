"""Checkpoints in the store: blocks named by their hash, and for each save an index that is written last.

So a save sends only the blocks that have changed, and an index always describes one whole save."""

import hashlib
import json
import os
import shutil
import stat
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from gpuladder.core.run_record import from_document, to_json
from gpuladder.store import layout
from gpuladder.store.objects import NotInStoreError, Store, StoreError
from gpuladder.store.workers import for_each

BLOCK_BYTES = 4 << 20
_AT_ONCE = 8
# The newest, and one to fall back on.
_SAVES_KEPT = 2
# A restore waits this long at most for the disk's clock to move, and only between so many of the newest entries.
_TICK_SECONDS, _MOST_IN_ORDER = 0.012, 500


class Version(NamedTuple):
    """Changes whenever a file does."""

    mode: int
    inode: int
    size: int
    modified_ns: int

    @classmethod
    def of(cls, info: os.stat_result) -> "Version":
        is_folder = stat.S_ISDIR(info.st_mode)
        return cls(info.st_mode, info.st_ino, *((0, 0) if is_folder else (info.st_size, info.st_mtime_ns)))


# By path below the checkout.
Snapshot = dict[str, Version]


@dataclass(frozen=True)
class Entry:
    """A file, a folder or a link."""

    path: str
    mode: int
    modified_ns: int
    blocks: list[str] = field(default_factory=list)
    link: str = ""


class ChangedError(Exception):
    """The command wrote to the checkpoint while it was read."""


class DamagedError(StoreError):
    pass


def snapshot(checkout: Path, roots: Collection[str]) -> Snapshot:
    found = {}
    for root in roots:
        with suppress(FileNotFoundError):
            found[root] = Version.of((checkout / root).stat())
        for folder, folders, files in os.walk(checkout / root):
            for path in (Path(folder, name) for name in (*folders, *files)):
                with suppress(FileNotFoundError):
                    found[str(path.relative_to(checkout))] = Version.of(path.lstat())
    return found


class Checkpoints:
    def __init__(
        self,
        store: Store,
        checkout: Path,
        roots: Collection[str],
        scratch: Path,
        is_secret: Callable[[Path, int], bool],
    ) -> None:
        self._store, self._checkout, self._roots = store, checkout, roots
        self._scratch, self._is_secret = scratch, is_secret
        self._saving = threading.Lock()
        self._last: Snapshot | None = None
        self._blocks_of: dict[tuple[str, Version], list[str]] = {}
        self._sent: set[str] = set()
        # The blocks of saves that could not be restored. Any of them may be damaged, so a save sends them again.
        self._doubtful: set[str] = set()

    def snapshot(self) -> Snapshot:
        return snapshot(self._checkout, self._roots)

    def save(self, seen: Snapshot, growing: Collection[str] = ()) -> bool:
        """Saves the files as they were seen, or raises ChangedError. Returns False if there was nothing new.

        Of a file in `growing`, such as a log, the part that was there is saved."""
        with self._saving:
            if seen == self._last or not any(stat.S_ISREG(version.mode) for version in seen.values()):
                return False
            earlier = self._read_indexes()
            self._commit(self._send_blocks(seen, growing), earlier)
            self._last = seen
            return True

    def restore(self) -> bool:
        """Puts the newest undamaged save in place of whatever is there. Returns False if there is no save."""
        damage = None
        for name in saves_in(self._store) if self._roots else ():
            try:
                self._restore(read_index(self._store, name), self._store)
            except (DamagedError, NotInStoreError) as error:
                damage = error
            else:
                self._last = self.snapshot()
                return True
        if damage:
            raise DamagedError(str(damage))
        return False

    def _read_indexes(self) -> dict[str, list[Entry]]:
        """Newest first. Their blocks need not be sent again."""
        earlier = dict[str, list[Entry]]()
        for name in saves_in(self._store):
            try:
                earlier[name] = read_index(self._store, name)
            except DamagedError:
                # It must not prevent later saves. It keeps its number, and is pruned in its turn.
                earlier[name] = []
        self._sent |= {block for entries in earlier.values() for entry in entries for block in entry.blocks}
        return earlier

    def _send_blocks(self, seen: Snapshot, growing: Collection[str]) -> list[Entry]:
        entries: list[Entry] = []
        try:
            for_each(self._new_blocks(seen, growing, entries), self._send, _AT_ONCE)
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)
        return entries

    def _commit(self, entries: list[Entry], earlier: dict[str, list[Entry]]) -> None:
        number = max((int(name.partition(".")[0]) for name in earlier), default=0) + 1
        self._store.put(f"{layout.CHECKPOINTS}/{number:08}.json", to_json(entries))
        self._prune({f"{number:08}.json": entries} | earlier)

    def _new_blocks(
        self, seen: Snapshot, growing: Collection[str], entries: list[Entry]
    ) -> Iterator[tuple[str, bytes]]:
        """Fills `entries`, and yields each block that the store lacks."""
        # A Version has no time for a folder, since a file that comes and goes is no reason for a save.
        folders = (name for name, version in seen.items() if stat.S_ISDIR(version.mode))
        try:
            folder_times = {name: (self._checkout / name).stat().st_mtime_ns for name in folders}
        except FileNotFoundError:
            raise ChangedError from None
        sources, yielded = self._pinned(seen, growing), set()
        blocks_of = {key: blocks for key, blocks in self._blocks_of.items() if seen.get(key[0]) == key[1]}
        self._blocks_of = blocks_of
        for name, version in seen.items():
            blocks = blocks_of.get((name, version))
            if name in sources and (blocks is None or not all(map(self._is_stored, blocks))):
                blocks = []
                for data in _read_unchanged(sources[name], version, name in growing):
                    blocks.append(block := hashlib.sha256(data).hexdigest())
                    self._store.on_progress(block)
                    if not self._is_stored(block) and block not in yielded:
                        yielded.add(block)
                        yield block, data
                blocks_of[name, version] = blocks
            if name in sources:
                entries.append(Entry(name, version.mode, version.modified_ns, blocks or []))
            elif name in folder_times:
                entries.append(Entry(name, version.mode, folder_times[name]))
            elif stat.S_ISLNK(version.mode) and Path(name).name != ".env":
                link = str((self._checkout / name).readlink())
                entries.append(Entry(name, version.mode, version.modified_ns, link=link))

    def _pinned(self, seen: Snapshot, growing: Collection[str]) -> dict[str, Path]:
        """Hard links to the files, so that a command which rotates its checkpoints cannot remove one under us."""
        self._scratch.mkdir(exist_ok=True)
        sources = {}
        for number, (name, version) in enumerate(seen.items()):
            path = self._checkout / name
            with suppress(OSError):
                if stat.S_ISREG(version.mode) and not self._is_secret(path, version.size):
                    sources[name] = path
                    (link := self._scratch / str(number)).unlink(missing_ok=True)
                    link.hardlink_to(path.resolve())
                    sources[name] = link
        if without(self.snapshot(), growing) != without(seen, growing):
            raise ChangedError
        return sources

    def _is_stored(self, block: str) -> bool:
        return block in self._sent and block not in self._doubtful

    def _send(self, hash_and_data: tuple[str, bytes]) -> None:
        block, data = hash_and_data
        self._store.put(f"{layout.BLOCKS}/{block}", data)
        self._sent.add(block)
        self._doubtful.discard(block)

    def _prune(self, newest_first: dict[str, list[Entry]]) -> None:
        kept = list(newest_first.values())[:_SAVES_KEPT]
        for name in list(newest_first)[_SAVES_KEPT:]:
            self._store.discard(f"{layout.CHECKPOINTS}/{name}")
        needed = {block for entries in kept for entry in entries for block in entry.blocks}
        unused, self._sent = self._sent - needed, needed
        for_each(unused, lambda block: self._store.discard(f"{layout.BLOCKS}/{block}"), _AT_ONCE)

    def _restore(self, entries: list[Entry], store: Store) -> None:
        """All of it is fetched and verified, beside its place, before anything is replaced."""
        targets = {root: (self._checkout / root).resolve() for root in self._roots}
        drafts = {root: path.with_name(f".{path.name}.restoring") for root, path in targets.items()}
        for draft in drafts.values():
            _remove(draft)
            draft.parent.mkdir(parents=True, exist_ok=True)
        places = [
            (drafts[root] / Path(entry.path).relative_to(root), entry)
            for entry in entries
            for root in self._roots
            if Path(entry.path).is_relative_to(root) and ".." not in Path(entry.path).parts
        ]
        files = [(path, entry) for path, entry in places if stat.S_ISREG(entry.mode)]
        for path, entry in places:
            if stat.S_ISDIR(entry.mode):
                path.mkdir(parents=True, exist_ok=True)
            elif not entry.link:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
        pieces = ((path, index, block) for path, entry in files for index, block in enumerate(entry.blocks))
        blocks = {block for _, entry in files for block in entry.blocks}
        self._doubtful |= blocks
        for_each(pieces, partial(_fetch, store), _AT_ONCE)
        self._doubtful -= blocks
        # A link is never made below another link: in a forged index, that one could lead anywhere.
        for path, entry in places:
            if entry.link and path.parent.resolve() == path.parent:
                path.symlink_to(entry.link)
        for path, entry in files:
            path.chmod(stat.S_IMODE(entry.mode))
        _restore_times(places)
        for root, target in targets.items():
            if target.exists():
                _remove(aside := self._scratch.with_name("before-restore") / root)
                aside.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(target, aside)
            if drafts[root].exists():
                drafts[root].rename(target)


def _fetch(store: Store, piece: tuple[Path, int, str]) -> None:
    path, index, block = piece
    with path.open("r+b") as file:
        file.seek(index * BLOCK_BYTES)
        file.write(read_block(store, block))


def saves_in(store: Store) -> list[str]:
    """Newest first."""
    return sorted((name for name in store.children(layout.CHECKPOINTS) if name[:8].isdecimal()), reverse=True)


def read_index(store: Store, name: str) -> list[Entry]:
    try:
        return [from_document(Entry, it) for it in json.loads(b"".join(store.read(f"{layout.CHECKPOINTS}/{name}")))]
    except (ValueError, TypeError):
        raise DamagedError(f"the checkpoint {name} in {store.url} is damaged") from None


def read_block(store: Store, block: str) -> bytes:
    data = b"".join(store.read(f"{layout.BLOCKS}/{block}"))
    if hashlib.sha256(data).hexdigest() != block:
        raise DamagedError(f"a block of the checkpoint in {store.url} is damaged")
    return data


def without(seen: Snapshot, names: Collection[str]) -> Snapshot:
    return {name: version for name, version in seen.items() if name not in names}


def _read_unchanged(path: Path, version: Version, growing: bool) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            for offset in range(0, version.size, BLOCK_BYTES):
                data = file.read(min(BLOCK_BYTES, version.size - offset))
                if not growing and Version.of(os.fstat(file.fileno())) != version:
                    raise ChangedError
                yield data
    except FileNotFoundError:
        raise ChangedError from None


def _restore_times(places: list[tuple[Path, Entry]]) -> None:
    """Trainers pick their newest checkpoint by its modification time, or by its change time.

    That one cannot be set, so the times are put back from the oldest on, each in a later tick of the disk's clock."""
    times = {path: entry.modified_ns for path, entry in places if path.parent.resolve() == path.parent}
    # The first release saved no time for a folder. Its newest file's is the nearest to it.
    undated = {path for path, modified in times.items() if not modified}
    for path, modified in list(times.items()) if undated else ():
        times |= {folder: max(times[folder], modified) for folder in undated.intersection(path.parents)}
    previous = changed = 0
    for left, (path, modified) in zip(count(len(times), -1), sorted(times.items(), key=itemgetter(1)), strict=False):
        deadline = time.monotonic() + (_TICK_SECONDS if left <= _MOST_IN_ORDER and modified != previous else 0)
        os.utime(path, ns=(modified, modified), follow_symlinks=False)
        while path.lstat().st_ctime_ns <= changed and time.monotonic() < deadline:
            time.sleep(0.001)
            os.utime(path, ns=(modified, modified), follow_symlinks=False)
        previous, changed = modified, path.lstat().st_ctime_ns


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
