"""Saves an attempt whose command has ended: the log, then the outputs, and the manifest last."""

import os
import time
from collections.abc import Callable
from concurrent.futures import wait
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.folder import RunFolder, read_if_there
from gpuladder.agent.log import masked
from gpuladder.agent.outputs import Outputs, described
from gpuladder.core.run_record import AttemptRecord, Manifest, RunState, SavedFile, to_json, with_hashes
from gpuladder.store import layout
from gpuladder.store.content import ContentWriter
from gpuladder.store.objects import Store, StoreError
from gpuladder.store.workers import for_each, in_background

_AT_ONCE = 12
# However little patience there is for errors, a request that is merely slow gets this long.
_LEAST_HANG_SECONDS = 30


def persist(store: Store, work: Callable[[], object], patience: float, on_error: Callable[[str], object]) -> str:
    """Tries until it works, or has got no further for `patience` seconds. Returns why it failed, or nothing."""
    progress_at = heard_at = time.monotonic()
    reached: set[str] = set()
    pause = 0.5

    def note_progress(place: str) -> None:
        nonlocal progress_at, heard_at
        heard_at = time.monotonic()
        if place not in reached:
            reached.add(place)
            progress_at = heard_at

    store.on_progress = note_progress
    while True:
        heard_at, trying = time.monotonic(), in_background(work)
        while not wait([trying], timeout=0.5).done:
            if time.monotonic() - heard_at > (limit := max(patience, _LEAST_HANG_SECONDS)):
                return f"{store.url} took nothing for {limit:.0f} s"
        try:
            trying.result()
            return ""
        except (StoreError, OSError) as error:
            if time.monotonic() + pause - progress_at > patience:
                return str(error)
            on_error(str(error))
        time.sleep(pause)
        pause = min(pause * 2, 15)


class Saver:
    """A try that follows a failed one sends only what that one did not."""

    def __init__(self, job: Assignment, folder: RunFolder, store: Store, attempt: int) -> None:
        self._job, self._folder, self._store, self._attempt = job, folder, store, attempt
        self._content = ContentWriter(store, job.run_id, declares_later=True)
        self._log: SavedFile | None = None
        self._files: dict[str, SavedFile] = {}

    def report(self, record: AttemptRecord) -> None:
        self._store.put(layout.new_status(record.attempt), to_json(record))

    def save_log(self) -> SavedFile:
        if self._log is None:
            (path := self._folder.log(self._attempt)).touch()
            self._log = _send(path, "log.txt", partial(self._store.put_file, layout.log(self._attempt)))
            parts = layout.log_parts(self._attempt)
            for_each(self._store.children(parts), lambda name: self._store.discard(f"{parts}/{name}"), _AT_ONCE)
        return self._log

    def save_metrics(self) -> None:
        if written := read_if_there(self._folder.metrics(self._attempt)):
            self._store.put(layout.metrics(self._attempt), written)

    def save_outputs(self, outputs: Outputs, place: Callable[[str], Path]) -> None:
        unreadable = list(outputs.problems)

        def send(name: str) -> None:
            try:
                self._files[name] = _send(place(name), name, partial(self._content.add, name=name))
            except OSError as error:
                unreadable.append(f"{name} cannot be read ({error.strerror})")

        for_each([name for name in outputs.files if name not in self._files], send, _AT_ONCE)
        if unreadable:
            raise StoreError("; ".join(unreadable[:5]))
        if doubtful := self._content.declare_all():
            self._files = {name: file for name, file in self._files.items() if file.sha256 not in doubtful}
            self.save_outputs(outputs, place)

    def save_manifest(self, record: AttemptRecord) -> None:
        job = self._job
        manifest = Manifest(
            record=replace(record, saving=False, saved=not record.missing_outputs, store_error=""),
            log=self.save_log(),
            files=sorted(self._files.values(), key=lambda file: file.path),
            command=masked(job.command, job.masks),
            subfolder=job.subfolder,
            env={name: masked(value, job.masks) for name, value in job.env.items()},
            secrets=sorted(job.secrets),
            machine=job.machine,
            environment=self._folder.environment(),
            inputs=with_hashes(job.inputs.pins, record),
            image=job.image,
            cost=job.cost_at(time.time(), record),
        )
        self._store.put(layout.manifest(self._attempt), to_json(manifest))
        if job.checkpoints:
            self._discard_outputs_so_far(record)

    def _discard_outputs_so_far(self, record: AttemptRecord) -> None:
        """The workers' are in the manifest only where the head has gathered them all."""
        store, so_far = self._store, layout.so_far(self._attempt)
        has_workers = self._job.node and record.state != RunState.LOST and not record.silent_nodes
        for rank in (0, *(layout.workers_with_outputs(store, self._attempt) if has_workers else ())):
            store.discard(layout.so_far_index(self._attempt, rank))
        names = [name for name in store.children(so_far) if has_workers or not name.startswith(layout.OF_A_WORKER)]
        for_each(names, lambda name: store.discard(f"{so_far}/{name}"), _AT_ONCE)


def _send(path: Path, name: str, write: Callable[[IO[bytes], int], str]) -> SavedFile:
    """`write` is given the file and its size, and returns its SHA-256."""
    with path.open("rb") as file:
        before = os.fstat(file.fileno())
        sha256 = write(file, before.st_size)
        after = os.fstat(file.fileno())
    if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
        raise StoreError(f"{name} changed while it was saved")
    return described(name, before, sha256)
