"""One node's part in the checkpoints: it says what it has, sends its own blocks, and restores what the head names."""

import hashlib
import shutil
import stat
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.nodes.node import Node
from gpuladder.agent.nodes.union import view_of
from gpuladder.agent.nodes.wire import Message
from gpuladder.agent.processes import ProcessTree
from gpuladder.agent.while_running import OpenFiles
from gpuladder.store.checkpoints import (
    ChangedError,
    Checkpoints,
    Entry,
    Snapshot,
    Version,
    read_index,
    saves_in,
    without,
)
from gpuladder.store.objects import Store

_AT_START = "checkpoint-at-start"


class NodeCheckpoints(Checkpoints):
    def __init__(self, node: Node, job: Assignment, store: Store, is_secret: Callable[[Path, int], bool]) -> None:
        super().__init__(store, Path(job.checkout), job.checkpoints, node.folder.path / "saving", is_secret)
        self._node, self._job = node, job
        known = node.read(_AT_START) or {"files": {}, "differing": []}
        self._at_start: Snapshot = {name: Version(*it) for name, it in known["files"].items()}
        # The paths at which each node was given a file of its own.
        self._differing = set[str](known["differing"])
        self._command: tuple[ProcessTree, OpenFiles] | None = None
        self._looked: tuple[str, Snapshot, set[str]] = "", {}, set()
        self._known_saves: list[str] | None = None

    def note_start(self, differing: Collection[str] = ()) -> None:
        self._at_start, self._differing = self.snapshot(), set(differing)
        self._node.write(_AT_START, {"files": self._at_start, "differing": sorted(differing)})

    def follow(self, tree: ProcessTree) -> None:
        self._command = tree, OpenFiles(self._job, tree)

    def written(self, seen: Snapshot) -> Snapshot:
        """The files and links that are new in this attempt."""
        return {name: it for name, it in seen.items() if it != self._at_start.get(name) and not stat.S_ISDIR(it.mode)}

    def shared_copies(self) -> set[str]:
        """The files that every node was given, and that this one has left as they were."""
        return {name for name, it in self.snapshot().items() if it == self._at_start.get(name)} - self._differing

    def look(self) -> Message:
        """Its `mark` changes whenever the checkpoint does, but for logs, and its `whole` with those too."""
        seen, now, progress = self.snapshot(), time.time(), self._node.progress
        is_open, logs, has_failed = set[str](), set[str](), False
        if self._command and not progress.has_ended:
            tree, open_files = self._command
            is_open, logs = open_files.among(seen)
            # A writer that is killed closes its file too, a moment before anything tells that it has died.
            has_failed = bool(tree.exit_status()) or progress.stopped_at is not None
        else:
            # What was a log while the command ran still is no part of a save.
            logs = self._looked[2] & seen.keys()
        written = without(self.written(seen), logs)
        self._looked = _mark(without(seen, logs)), seen, logs
        stopped_ns = (progress.stopped_at or now) * 1e9
        return {
            "mark": self._looked[0],
            "whole": _mark(seen),
            "writes": _mark(written),
            "isBusy": bool(is_open) or has_failed,
            "ages": {name: now - it.modified_ns / 1e9 for name, it in written.items()},
            "isNew": seen != self._at_start,
            "wroteWhenStopped": any(it.modified_ns > stopped_ns for it in written.values()),
        }

    def send(self, mark: str) -> Message:
        """Sends the files of the look with that mark, or raises ChangedError."""
        with self._saving:
            known, seen, logs = self._looked
            if known != mark:
                raise ChangedError
            # With each new index, the head has deleted the blocks that no index names.
            if (saves := saves_in(self._store)) != self._known_saves:
                self._sent, self._known_saves = set(), None
                self._read_indexes()
                self._known_saves = saves
            before = set(self._sent)
            entries = self._send_blocks(seen, logs)
            own = {*self.written(seen), *self._differing, *(seen.keys() - self._at_start.keys())}
            deleted = self._at_start.keys() - seen.keys()
            spare = self._sent - {block for entry in entries for block in entry.blocks}
            sent = sorted(spare | self._sent - before)
            return {"entries": entries, "own": sorted(own), "deleted": sorted(deleted), "blocks": sent}

    def commit(self, entries: list[Entry], blocks: Collection[str]) -> None:
        """On the head. Of `blocks`, which the nodes have sent, those that no index needs are deleted."""
        with self._saving:
            self._sent.update(blocks)
            self._commit(entries, self._read_indexes())

    def restore_save(self, store: Store, name: str) -> None:
        """`store` is this run's, or that of a run which it continues."""
        with self._saving:
            entries, differing = view_of(self._node.rank, read_index(store, name))
            self._restore(entries, store)
            self.note_start(differing)
            # So that the next save need not read them again.
            files = (it for it in entries if it.path in self._at_start and stat.S_ISREG(it.mode))
            self._blocks_of = {(it.path, self._at_start[it.path]): it.blocks for it in files}

    def set_aside(self, given: Snapshot) -> bool:
        """With no save to restore, what earlier attempts have left may be half of one. Returns whether there was any.

        `given` is what was there before the first of them."""
        with self._saving:
            left = {name: it for name, it in self.snapshot().items() if it != given.get(name)}
            for name in sorted(left, reverse=True):
                if stat.S_ISDIR(left[name].mode):
                    with suppress(OSError):
                        (self._checkout / name).rmdir()
                else:
                    (aside := self._scratch.with_name("half-saved") / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(self._checkout / name, aside)
            self.note_start()
            return any(not stat.S_ISDIR(it.mode) for it in left.values())


def _mark(seen: Snapshot) -> str:
    return hashlib.sha256(ascii(sorted(seen.items())).encode()).hexdigest()
