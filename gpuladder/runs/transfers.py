"""Moves files into a ResultsFolder: from a store, from a saved checkpoint, or from a machine over SSH."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import PurePosixPath

from gpuladder.agent.outputs import as_typed, hashed
from gpuladder.core.errors import CloudError, MachineError
from gpuladder.core.reporter import Reporter
from gpuladder.core.run_record import SavedFile
from gpuladder.local.results_folder import ResultsFolder
from gpuladder.remote.remote_run import Described, RemoteRun
from gpuladder.store import layout
from gpuladder.store.checkpoints import Checkpoints
from gpuladder.store.objects import NotInStoreError, Store
from gpuladder.store.workers import for_each

_AT_ONCE = 8

Wanted = list[tuple[SavedFile, int]]


def selected(files: Sequence[SavedFile], paths: Sequence[str]) -> list[SavedFile]:
    """Those at or below any of the paths or globs, or all of them for none."""

    def is_wanted(file: SavedFile) -> bool:
        places = [file.path, *map(str, PurePosixPath(file.path).parents)]
        return any(place == path or fnmatchcase(place, path) for path in paths for place in places)

    return [file for file in files if not paths or is_wanted(file)]


def from_store(store: Store, keys: Mapping[SavedFile, str], folder: ResultsFolder) -> None:
    def fetch(wanted: Wanted) -> list[SavedFile]:
        wrong = []

        def one(item: tuple[SavedFile, int]) -> None:
            file, offset = item
            try:
                pieces = store.read(keys[file], offset) if offset < file.size else ()
                wrong.extend([] if folder.place(file, offset, pieces) else [file])
            except NotInStoreError:
                wrong.append(file)

        for_each(wanted, one, _AT_ONCE)
        return wrong

    if wrong := _fetch_twice(fetch, list(keys), folder):
        raise CloudError(f"{_named(wrong)} in {store.url} is missing or does not match its hash, and was not pulled.")


def from_checkpoint(
    store: Store, roots: Sequence[str], paths: Sequence[str], folder: ResultsFolder, besides: Sequence[SavedFile]
) -> list[SavedFile]:
    """The files of the last whole checkpoint, less those that `besides` has by the same name."""
    scratch, taken = folder.own / "checkpoint", {file.path for file in besides}
    # On several nodes, files that differ between them lie there.
    if not any(root.partition("/")[0] in (layout.NODES, ".") for root in roots):
        roots = [*roots, layout.NODES]
    try:
        Checkpoints(store, scratch, roots, scratch / ".saving", lambda *_: False).restore()
        names = [
            path.relative_to(scratch).as_posix()
            for path in scratch.rglob("*")
            if path.is_file() and not path.is_symlink()
        ]
        files = selected([hashed(scratch / name, name) for name in sorted(names) if name not in taken], paths)
        for file, _ in folder.still_wanted(files):
            with (scratch / file.path).open("rb") as content:
                folder.place(file, 0, iter(partial(content.read, 1 << 20), b""))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return files


def from_machine(
    remote: RemoteRun,
    checkout: str,
    found: Described,
    required: Sequence[str],
    folder: ResultsFolder,
    reporter: Reporter,
    *,
    may_change: bool,
) -> list[SavedFile]:
    """Raises, once it has pulled all that it can, if a `required` pattern matches nothing or a file is left behind."""

    def fetch(wanted: Wanted) -> list[SavedFile]:
        placed = {}
        for index, pieces in groupby(remote.read_files(checkout, wanted), itemgetter(0)) if wanted else ():
            if 0 <= index < len(wanted) and index not in placed:
                file, offset = wanted[index]
                placed[index] = folder.place(file, offset, (data for _, data in pieces))
        # Nothing is sent of a file that is empty, or that is here in full.
        placed |= {index: folder.place(*item, ()) for index, item in enumerate(wanted) if index not in placed}
        return [wanted[index][0] for index, is_right in placed.items() if not is_right]

    wrong = _fetch_twice(fetch, found.files, folder)
    changed = [f"{_named(wrong)} changed while it was pulled"] if wrong else []
    for note in (*found.notes[:5], *(changed if may_change else ())):
        reporter.warn(note)
    faults = [f"nothing matches {as_typed(pattern)}" for pattern in found.missing if pattern in required]
    if faults := faults + found.problems[:5] + ([] if may_change else changed):
        raise MachineError(f"Not everything could be pulled, so the machine stays as it is: {'; '.join(faults)}.")
    left_out = set(wrong)
    return [file for file in found.files if file not in left_out]


def _fetch_twice(
    fetch: Callable[[Wanted], list[SavedFile]], files: Sequence[SavedFile], folder: ResultsFolder
) -> list[SavedFile]:
    """The second time is from each file's start, since a partial file may be what was wrong."""
    with folder.reporting(wanted := folder.still_wanted(files)):
        wrong = fetch(wanted)
    return wrong and fetch([(file, 0) for file in wrong])


def _named(files: Sequence[SavedFile]) -> str:
    return repr(files[0].path) + (f", like {len(files) - 1} more," if len(files) > 1 else "")
