"""results/JOB/: the current outputs of one job or member. A file that a person has changed there is never lost."""

import hashlib
import itertools
import json
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from gpuladder.core.job_keys import Parts
from gpuladder.core.reporter import Reporter
from gpuladder.core.run_record import SavedFile, from_document, to_json
from gpuladder.local.ignored_results import add_ignore_lines
from gpuladder.local.input_files import version_of

# As for a pull, it has a folder for the run.
_OURS, _NOTE = ".gpuladder", "made.json"


@dataclass(frozen=True)
class Made:
    """The note on what a folder holds."""

    run_id: str
    parts: Parts
    seconds: float | None = None
    # Of a machine that was rented for its job.
    boot_seconds: float | None = None
    price: float | None = None
    # By path: the SHA-256, the file's version here, and the version in the store that was shown to have that content.
    files: dict[str, tuple[str, int, str]] = field(default_factory=dict)
    # False while the files are being put in place.
    is_whole: bool = True


class MadeFolder:
    """`edits` is where a person's files go that are in the way."""

    def __init__(self, path: Path, edits: Path, reporter: Reporter) -> None:
        self.path, self._edits, self._reporter = path, edits, reporter

    @cached_property
    def last(self) -> Made | None:
        return next((note for note in self._notes() if note.is_whole), None)

    def lacks(self, files: Mapping[str, SavedFile]) -> list[str]:
        """The paths at which that content is not."""
        known = self.last.files if self.last else {}
        return [path for path, file in files.items() if self._sha256(path, known.get(path)) != file.sha256]

    def fill(
        self,
        made: Made,
        files: Mapping[str, SavedFile],
        in_the_store: Mapping[str, str],
        sources: Mapping[str, Path],
        beside: Iterable[Path] = (),
    ) -> None:
        """`sources` has a verified file to move to each path that it lacks. `beside` are the log and manifest."""
        notes, own = self._notes(), self.path / _OURS / made.run_id
        if not notes and any((self.path / _OURS).glob("*/manifest.json")):
            self._reporter.say(f"The results of an earlier `run` have been moved to {_moved(self.path, self._edits)}.")
        ours = [note.files for note in notes]
        stale = {path for known in ours for path in known} - files.keys()
        if sources or stale:
            # Should this be cut short, the next make knows these files for ours.
            intended = {path: (file.sha256, 0, "") for path, file in files.items()}
            _write(self.path / _OURS / f"{made.run_id}.next", replace(made, files=intended, is_whole=False))
        for path in (*stale, *sources):
            self._clear(path, [known[path] for known in ours if path in known])
        for path, source in sources.items():
            self._make_folders_for(path)
            source.replace(self.path / path)
        versions = {
            path: (file.sha256, version_of(os.lstat(f"{self.path}/{path}")), in_the_store.get(file.sha256, ""))
            for path, file in files.items()
        }
        if notes != [made := replace(made, files=versions)]:
            _write(own, made)
            for other in beside:
                shutil.copyfile(other, own / other.name)
            for other in [it for it in (self.path / _OURS).iterdir() if it != own]:
                shutil.rmtree(other, ignore_errors=True)
        self.last = made

    def remove(self) -> None:
        """Takes out what we have put there."""
        ours = [note.files for note in self._notes()]
        for path in {path for known in ours for path in known}:
            self._clear(path, [known[path] for known in ours if path in known])
        if ours:
            shutil.rmtree(self.path / _OURS, ignore_errors=True)
            with suppress(OSError):
                self.path.rmdir()

    def _notes(self) -> list[Made]:
        """The newest comes first."""
        found = []
        for path in (self.path / _OURS).glob(f"*/{_NOTE}"):
            with suppress(OSError, ValueError, TypeError):
                note = from_document(Made, json.loads(path.read_bytes()))
                files = {name: (it[0], it[1], it[2]) for name, it in note.files.items()}
                found.append((path.stat().st_mtime_ns, replace(note, files=files)))
        return [note for _, note in sorted(found, key=lambda item: -item[0])]

    def _sha256(self, path: str, known: tuple[str, int, str] | None) -> str | None:
        """None where there is no plain file. One that has not been touched is not read."""
        try:
            info = os.lstat(f"{self.path}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stat.S_ISREG(info.st_mode):
            return None
        if known and known[1] == version_of(info):
            return known[0]
        with (self.path / path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _clear(self, path: str, ours: Sequence[tuple[str, int, str]]) -> None:
        target = self.path / path
        if any((self.path / above).is_symlink() for above in Path(path).parents[:-1]) or not os.path.lexists(target):
            return
        if self._sha256(path, ours[0] if ours else None) in [sha256 for sha256, _, _ in ours]:
            target.unlink()
        else:
            self._set_aside(path)
        with suppress(OSError):
            for above in Path(path).parents[:-1]:
                (self.path / above).rmdir()

    def _make_folders_for(self, path: str) -> None:
        for above in reversed(Path(path).parents[:-1]):
            if (folder := self.path / above).is_symlink() or folder.is_file():
                self._set_aside(str(above))
        (self.path / path).parent.mkdir(parents=True, exist_ok=True)

    def _set_aside(self, path: str) -> None:
        kept = _moved(self.path / path, self._edits / path)
        self._reporter.warn(
            f"{self.path / path} was edited, and is not the job's current output. Your edit is in {kept}."
        )


def keep_out_of_git(results: Path, jobs: Collection[str]) -> None:
    """Call it before any output is put there: a folder that has files already may be the user's, and is not hidden."""
    results.mkdir(parents=True, exist_ok=True)
    unused = [name for job in jobs for name in (job, f"{job}.*") if not any(results.glob(f"{name}/*"))]
    if add_ignore_lines(results, (f"/{name}/" for name in unused)):
        return
    for folder in (results / job for job in jobs if job in unused):
        folder.mkdir(exist_ok=True)
        (folder / ".gitignore").write_text("*\n", "utf-8")


def _moved(source: Path, wanted: Path) -> Path:
    names = (wanted.with_name(f"{wanted.name}.{number}") if number else wanted for number in itertools.count())
    (target := next(it for it in names if not os.path.lexists(it))).parent.mkdir(parents=True, exist_ok=True)
    return source.rename(target)


def _write(folder: Path, note: Made) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (draft := folder / f"{_NOTE}.{os.getpid()}").write_bytes(to_json(note))
    draft.replace(folder / _NOTE)
