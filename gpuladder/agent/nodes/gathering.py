"""Brings the workers' outputs into the head's working folder, from where they are saved or pulled as one machine's.

Nothing is put in its place until all has arrived, so a loss halfway leaves the head's folder to the next attempt."""

import hashlib
import os
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

from gpuladder.agent.nodes.group import Group
from gpuladder.agent.nodes.pieces import Pieces, Range, read_ranges
from gpuladder.agent.nodes.wire import Message, RefusedError, UnreachableError
from gpuladder.agent.outputs import OUTSIDE, Collector, Outputs, hashed, is_below
from gpuladder.agent.run_outputs import Gathered, RunOutputs
from gpuladder.core.pinned_inputs import is_a_safe_name
from gpuladder.core.run_record import SavedFile, from_document
from gpuladder.store.layout import of_a_node
from gpuladder.store.workers import for_each

_AT_ONCE = 4


class Offer:
    """A worker's side."""

    def __init__(self, outputs: RunOutputs, collector: Collector, shared: Callable[[], set[str]]) -> None:
        """`shared` gives the files that every node was given by a restore."""
        self._outputs, self._collector, self._shared = outputs, collector, shared

    def survey(self) -> Message:
        return {"fresh": self._outputs.fresh_patterns()}

    def files(self, others: bool) -> Message:
        """`others` adds what it has written besides."""
        found, shared, files = self._outputs.now(), self._shared(), list[SavedFile]()
        rest = self._outputs.others() if others else Outputs()

        def add(name: str) -> None:
            try:
                files.append(hashed(self._collector.place(name), name))
            except OSError as error:
                found.problems.append(f"{name} cannot be read ({error.strerror})")

        for_each((found.files.keys() | rest.files.keys()) - shared, add, _AT_ONCE)
        return {
            "files": sorted(files, key=lambda file: file.path),
            "unwritten": sorted(found.files.keys() - self._outputs.written_here()),
            "others": sorted(rest.files.keys() - found.files.keys()),
            "notes": found.notes,
            "problems": [*found.problems, *rest.problems],
        }

    def read(self, ranges: list[Range]) -> Message:
        return read_ranges(lambda name: self._collector.place(name).open("rb"), ranges)


@dataclass
class _Worker:
    rank: int
    problems: list[str] = field(default_factory=list)
    offer: Message = field(default_factory=dict)
    # Each file that the head lacks, with the name that it gets there.
    wanted: dict[SavedFile, str] = field(default_factory=dict)


class Gathering:
    def __init__(self, group: Group, outputs: RunOutputs, collector: Collector, shared: Collection[str]) -> None:
        self._group, self._outputs, self._collector = group, outputs, collector
        self._drafts, self._own = group.node.path / "gathered", outputs.written_here() - set(shared)
        self._tops = [group.node.folder.workspace.resolve(), Path.home().resolve()]
        # By name on the head, the content that it has or will get. And the folders above those that it will get.
        self._content: dict[str, str] = {}
        self._folders = set[str]()
        self._result = Gathered()

    def gather(self, ranks: Collection[int], *, all_or_none: bool) -> Gathered:
        """With `all_or_none` it raises UnreachableError for a worker that is lost meanwhile."""
        workers = [_Worker(rank) for rank in ranks]

        def on_each(work: Callable[[_Worker], None], at_once: int) -> None:
            def guarded(worker: _Worker) -> None:
                try:
                    work(worker)
                except OSError as error:
                    if all_or_none and isinstance(error, UnreachableError):
                        raise
                    said = error.said if isinstance(error, RefusedError) else error.strerror
                    worker.problems.append(said or str(error))
                    worker.offer, worker.wanted = {}, {}
                    shutil.rmtree(self._drafts / str(worker.rank), ignore_errors=True)

            for_each(workers, guarded, max(1, at_once))

        fresh = set(self._outputs.fresh_patterns())
        try:
            if not fresh.issuperset(self._outputs.patterns):
                on_each(lambda it: fresh.update(self._group.ask(it.rank, "outputs.survey")["fresh"]), len(workers))
            on_each(partial(self._list, others=not fresh.issuperset(self._outputs.patterns)), len(workers))
            on_each(self._plan, 1)
            on_each(self._fetch, _AT_ONCE)
            on_each(self._place, 1)
        finally:
            shutil.rmtree(self._drafts, ignore_errors=True)
        for worker in workers:
            self._result.notes += [f"node {worker.rank}: {it}" for it in worker.offer.get("notes", ())]
            self._result.problems += [
                f"node {worker.rank}'s outputs were not all gathered: {it}" for it in worker.problems
            ]
            self._result.whole_nodes += [] if worker.problems else [worker.rank]
        return self._result

    def _list(self, worker: _Worker, others: bool) -> None:
        worker.offer = self._group.ask(worker.rank, "outputs.files", others=others)
        worker.problems += worker.offer["problems"]

    def _plan(self, worker: _Worker) -> None:
        unwritten, others = (set(worker.offer.get(it, ())) for it in ("unwritten", "others"))
        for file in (from_document(SavedFile, it) for it in worker.offer.get("files", ())):
            if not is_a_safe_name(file.path):
                raise OSError(f"{file.path!r} is no place for an output")
            # It came with the code, and the head has changed its copy or has the same.
            if file.path in unwritten and (file.path in self._content or self._collector.place(file.path).exists()):
                continue
            name = file.path
            while not (is_there := self._has(name, file)) and not self._is_free(name):
                name = of_a_node(worker.rank, name)
                if not is_a_safe_name(name) or name.count("/") > file.path.count("/") + 8:
                    raise OSError(f"{of_a_node(worker.rank, file.path)} is taken on the head")
            if not is_there:
                worker.wanted[file] = name
                self._folders.update(map(str, PurePosixPath(name).parents))
            self._content[name] = file.sha256
            # A file that the head has as it was before the run is an output all the same.
            if file.path not in others and (name != file.path or (is_there and name not in self._own)):
                self._result.extra.append(name)

    def _has(self, name: str, file: SavedFile) -> bool:
        if name in self._content:
            return self._content[name] == file.sha256
        path = self._collector.place(name)
        return path.is_file() and path.stat().st_size == file.size and hashed(path, name).sha256 == file.sha256

    def _is_free(self, name: str) -> bool:
        """Outside the working folder, nothing is replaced."""
        path, above = self._collector.place(name), [str(it) for it in PurePosixPath(name).parents]
        if name in self._content or name in self._folders or name in self._own or path.is_dir():
            return False
        if any(it in self._content for it in above) or (is_below(name, [OUTSIDE]) and os.path.lexists(path)):
            return False
        parent = next(it for it in path.parents if os.path.lexists(it))
        return parent.is_dir() and any(parent.resolve().is_relative_to(top) for top in self._tops)

    def _fetch(self, worker: _Worker) -> None:
        ask = partial(self._group.ask, worker.rank, "outputs.read")
        pieces = Pieces(ask, ((file.path, 0, file.size) for file in worker.wanted))
        for number, file in enumerate(worker.wanted):
            (draft := self._drafts / str(worker.rank) / str(number)).parent.mkdir(parents=True, exist_ok=True)
            digest = hashlib.sha256()
            with draft.open("wb") as content:
                for piece in pieces.take(file.size):
                    digest.update(piece)
                    content.write(piece)
            if digest.hexdigest() != file.sha256:
                raise OSError(f"{file.path} changed while it was gathered")
            draft.chmod(0o755 if file.executable else 0o644)

    def _place(self, worker: _Worker) -> None:
        for number, name in enumerate(worker.wanted.values()):
            (target := self._collector.place(name)).parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            shutil.move(self._drafts / str(worker.rank) / str(number), target)
