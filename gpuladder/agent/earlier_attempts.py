"""Outputs of attempts whose machines have gone, such as a best model that no later attempt writes again."""

import hashlib
import json
import os
import secrets
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.folder import RunFolder
from gpuladder.agent.outputs import OUTSIDE, Outputs, described, is_below
from gpuladder.agent.processes import ProcessTree
from gpuladder.core.run_record import Manifest, RunState, SavedFile, from_document, to_json
from gpuladder.store import layout
from gpuladder.store.objects import NotInStoreError, Store, StoreError
from gpuladder.store.workers import for_each

_AT_ONCE = 4
_POLL_SECONDS = 0.2
_RETRY_SECONDS = 30


class OutputsSoFar:
    """Saves the outputs after each checkpoint, since a machine may vanish without notice.

    Each version has a key of its own and the index is written last, so the index never names other content."""

    def __init__(
        self, job: Assignment, attempt: int, store: Store, tree: ProcessTree, outputs: Callable[[], Outputs]
    ) -> None:
        self._job, self._attempt, self._store, self._tree, self._outputs = job, attempt, store, tree, outputs
        self._sent: dict[str, tuple[tuple[int, ...], SavedFile, str]] = {}
        self._indexed: set[str] = set()
        self._were_open: Collection[str] = ()
        self._rank, self._saving = _rank_of(job), threading.Lock()

    def follow_checkpoints(self, folder: RunFolder, stop: threading.Event) -> None:
        followed = None
        while not stop.wait(_POLL_SECONDS):
            if (latest := folder.known_record().checkpoint_at) != followed:
                try:
                    self.save(stop)
                    followed = latest
                except (StoreError, OSError):
                    stop.wait(min(_RETRY_SECONDS, self._job.checkpoint_seconds))

    def save(self, stop: threading.Event) -> None:
        with self._saving:
            self._save(stop)

    def _save(self, stop: threading.Event) -> None:
        files = {name: it for name, it in self._outputs().files.items() if not is_below(name, self._job.checkpoints)}
        appending = self._tree.files_being_written(Path(self._job.checkout), files)
        # One that was open the last time too is a log, and no half-written model.
        logs = {name for name in appending if appending[name] or name in self._were_open}
        self._were_open = appending
        self._sent = {name: sent for name, sent in self._sent.items() if name in files}
        changed = (name for name, info in files.items() if self._sent.get(name, [()])[0] != _version(info))
        due = [name for name in changed if name in logs or name not in appending]
        for_each(takewhile(lambda _: not stop.is_set(), due), lambda name: self._send(name, name in logs), _AT_ONCE)
        if (keys := {key for _, _, key in self._sent.values()}) != self._indexed and not stop.is_set():
            index = [{"file": file, "key": key} for _, file, key in self._sent.values()]
            self._store.put(layout.so_far_index(self._attempt, self._rank), to_json(index))
            for_each(self._indexed - keys, self._store.discard, _AT_ONCE)
            self._indexed = keys

    def _send(self, name: str, is_log: bool) -> None:
        whose = f"{layout.OF_A_WORKER}{self._rank}-" if self._rank else ""
        key = f"{layout.so_far(self._attempt)}/{whose}{secrets.token_hex(12)}"
        with suppress(FileNotFoundError, PermissionError), Path(self._job.checkout, name).open("rb") as file:
            before = os.fstat(file.fileno())
            sha256 = self._store.put_file(key, file, before.st_size)
            after = os.fstat(file.fileno())
            if _version(after) == _version(before) or (is_log and after.st_size >= before.st_size):
                self._sent[name] = _version(before), described(name, before, sha256), key
            else:
                self._store.discard(key)


def _version(info: os.stat_result) -> tuple[int, ...]:
    return info.st_ino, info.st_size, info.st_mtime_ns


def _rank_of(job: Assignment) -> int:
    return job.node.rank if job.node else 0


def saved_outputs(store: Store, last_attempt: int, checkpoints: Collection[str]) -> dict[SavedFile, str]:
    """The newest version of each output that the attempts up to this one have saved, with its key in the store.

    A checkpoint's files are left out: those are only of use as one whole save."""
    ranks = {rank for attempt in range(1, last_attempt + 1) for rank in layout.workers_with_outputs(store, attempt)}
    found: dict[str, tuple[SavedFile, str]] = {}
    for rank in (0, *sorted(ranks)):
        for file, key in _saved_by(rank, store, last_attempt, checkpoints).items():
            if found.setdefault(file.path, (file, key))[0].sha256 != file.sha256:
                own = replace(file, path=layout.of_a_node(rank, file.path))
                found[own.path] = own, key
    return dict(found.values())


def _saved_by(rank: int, store: Store, last_attempt: int, checkpoints: Collection[str]) -> dict[SavedFile, str]:
    newest: dict[str, tuple[SavedFile, str]] = {}
    for attempt in range(1, last_attempt + 1):
        manifest = Manifest.from_json(written) if (written := store.get(layout.manifest(attempt))) else None
        if manifest and not rank:
            newest |= {it.path: (it, key) for it, key in layout.output_keys(manifest).items()}
        elif manifest and manifest.files and manifest.record.state != RunState.LOST:
            # The head has gathered them.
            newest = {}
        elif written := store.get(layout.so_far_index(attempt, rank)):
            newest |= {
                it["file"]["path"]: (from_document(SavedFile, it["file"]), it["key"]) for it in json.loads(written)
            }
    return dict(it for name, it in newest.items() if not is_below(name, [*checkpoints, OUTSIDE]))


def put_back(
    job: Assignment, workspace: Path, store: Store, last_attempt: int, written_here: Collection[str]
) -> list[str]:
    """Puts those outputs in the checkout that were not written again here. Returns notes on any that could not be.

    This waits for the command's end, since many a trainer refuses an output folder that is not empty."""
    notes = []

    def fetch(item: tuple[SavedFile, str]) -> None:
        file, key = item
        target, digest = Path(job.checkout, file.path), hashlib.sha256()
        draft = target.with_name(f".{secrets.token_hex(8)}.earlier")
        try:
            if ".." in Path(file.path).parts or not target.parent.resolve().is_relative_to(workspace.resolve()):
                raise NotADirectoryError
            target.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as content:
                for data in store.read(key):
                    digest.update(data)
                    content.write(data)
            if digest.hexdigest() != file.sha256:
                raise NotInStoreError(key)
            draft.chmod(0o755 if file.executable else 0o644)
            draft.replace(target)
        except NotInStoreError:
            notes.append(f"an earlier attempt's {file.path} is damaged in the store")
        except (NotADirectoryError, IsADirectoryError, FileExistsError):
            notes.append(f"an earlier attempt's {file.path} has no place among the outputs, and stays in the store")
        finally:
            with suppress(OSError):
                draft.unlink()

    earlier = _saved_by(_rank_of(job), store, last_attempt, job.checkpoints)
    for_each([item for item in earlier.items() if item[0].path not in written_here], fetch, _AT_ONCE)
    return notes
