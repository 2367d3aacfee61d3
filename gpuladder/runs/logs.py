"""A run's log, from its machine or its store, by way of this computer's copy. Offsets see that no byte comes twice."""

import codecs
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuladder.agent.outputs import hashed
from gpuladder.core.errors import CloudError, CouldNotAskError
from gpuladder.core.events import LogText
from gpuladder.core.node_choice import node_to_filter_by
from gpuladder.core.node_log import NodeFilter
from gpuladder.core.reporter import Reporter
from gpuladder.core.run_record import AttemptRecord, EndReason, SavedFile
from gpuladder.remote.remote_run import RemoteRun
from gpuladder.runs.open_run import OpenRun, RunObservation
from gpuladder.store import layout
from gpuladder.store.objects import Store
from gpuladder.store.opening import store_errors_as_ours


class RunLog:
    """With a reporter, whatever is copied is also emitted, from the log's beginning. With `node`, only its part."""

    def __init__(self, opened: OpenRun, reporter: Reporter | None = None, node: int | None = None) -> None:
        self._opened, self._reporter, self._id = opened, reporter, opened.run.id
        self._node = node_to_filter_by(opened.run, node)
        self._filter = self._new_filter()
        # How far the log has been emitted.
        self._attempt, self._offset = 1, 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        # Attempts on earlier machines whose logs have been looked for in the store.
        self._fetched: set[int] = set()

    def catch_up(self, observed: RunObservation) -> None:
        """Copies all that can be had now, and starts no machine for it."""
        record = observed.run.current
        if record and record.final and self._opened.files_here.has_whole_log(record.attempt) and record.attempt == 1:
            self.emit_what_is_here()
            return
        is_readable = record and not observed.lookup_error and self._opened.has_readable_disk(observed.machine_state)
        if is_readable and not observed.run.is_in_store:
            with self._opened.machine(observed) as remote:
                for _ in self.follow(remote, seconds=0):
                    pass
            return
        try:
            for attempt in self._attempts():
                self._from_store(attempt)
        finally:
            self.emit_what_is_here()

    def emit_what_is_here(self) -> None:
        self._emit(max(self._attempts(), default=1))

    def follow(self, remote: RemoteRun, seconds: float | None = None) -> Iterator[AttemptRecord]:
        """Yields the record now and then, until it is final."""
        opened, copy = self._opened, self._opened.files_here
        for attempt in set(range(1, opened.run.attempt)) - self._fetched:
            with suppress(CouldNotAskError):
                self._from_store(attempt)
                self._fetched.add(attempt)

        def on_log(attempt: int, offset: int, data: bytes) -> None:
            copy.write_log(attempt, offset, data)
            self._emit(attempt)

        offsets = {attempt: copy.log_size(attempt) for attempt in self._attempts()}
        for record in remote.read_log(offsets, on_log, follow_seconds=seconds, on_metrics=copy.write_metrics):
            opened.learn(record)
            if record.final and record.reason != EndReason.DECLINED:
                copy.mark_log_whole(record.attempt)
            self._emit(record.attempt)
            yield record

    def verify(self, attempt: int, saved: SavedFile) -> None:
        """Fetches the log anew if this computer's copy is not the one that a manifest describes."""
        path = self._opened.files_here.log(attempt)
        for is_fresh in (False, True):
            self._opened.files_here.write_log(attempt, 0, b"")
            if hashed(path, path.name).sha256 == saved.sha256:
                return
            if not is_fresh:
                path.unlink()
                self._from_store(attempt)
        raise CloudError(f"The log of the run {self._id} in its store does not match its manifest.")

    def files(self) -> list[Path]:
        return [path for attempt in self._attempts() if (path := self._opened.files_here.log(attempt)).exists()]

    def _attempts(self) -> range:
        run = self._opened.run
        return range(1, max(run.attempt, run.record.attempt if run.record else 0) + 1)

    def _from_store(self, attempt: int) -> None:
        if (store := self._opened.results) is None:
            return
        with store_errors_as_ours():
            pieces = pieces_of_log(store, attempt)
            if not pieces and self._opened.run.finished:
                self._opened.records.deciding.refuse_if_pruned(self._opened.run.id)
            for key, span in pieces.items():
                if (offset := self._opened.files_here.log_size(attempt)) in span:
                    for data in store.read(key, offset - span.start):
                        self._opened.files_here.write_log(attempt, offset, data)
                        offset += len(data)

    def _emit(self, up_to: int) -> None:
        while self._reporter:
            for chunk in self._opened.files_here.read_log(self._attempt, self._offset):
                self._offset += len(chunk)
                if data := self._filter.feed(chunk) if self._filter else chunk:
                    self._reporter.emit(LogText(text=self._decoder.decode(data), data=data, attempt=self._attempt))
            if self._attempt >= up_to:
                return
            self._attempt, self._offset, self._filter = self._attempt + 1, 0, self._new_filter()
            self._reporter.say(f"The log of attempt {self._attempt} follows.")

    def _new_filter(self) -> NodeFilter | None:
        return None if self._node is None else NodeFilter(self._node)


def pieces_of_log(store: Store, attempt: int) -> dict[str, range]:
    """By key, the bytes of the log that each has: the whole log once it is saved, and until then its parts."""
    folder, _, name = (whole := layout.log(attempt)).rpartition("/")
    if (size := store.children(folder).get(name)) is not None:
        return {whole: range(size)}
    parts = sorted(store.children(folder := layout.log_parts(attempt)).items())
    return {f"{folder}/{start}": range(int(start), int(start) + size) for start, size in parts}


def with_its_log_kept(opened: OpenRun, observed: RunObservation) -> RunObservation:
    """A run with no outputs has only its log to lose, and is saved once this computer has that."""
    record = observed.run.current
    if not (record and record.final) or record.saved or observed.run.may_have_outputs:
        return observed
    if observed.machine_state == "running" and not observed.lookup_error:
        RunLog(opened).catch_up(observed)
    if not opened.files_here.has_whole_log(record.attempt):
        return observed
    opened.learn(saved := replace(record, saved=True, pulled=True))
    return replace(observed, run=observed.run.with_newer_record(saved))
