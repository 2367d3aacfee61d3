"""The folder that a pull writes to. Names and content come from a machine, so none of it is trusted."""

import hashlib
import itertools
import json
import os
import shutil
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from gpuladder.core.errors import MachineError, SettingsError
from gpuladder.core.reporter import Reporter
from gpuladder.core.run_record import SavedFile
from gpuladder.local.files import write_private
from gpuladder.local.ignored_results import ignore_pulled_folder, is_ignored_by_us
from gpuladder.local.progress import reporting

# It has a folder for each run that was pulled here, with that run's log and manifest.
_OURS = ".gpuladder"


class ResultsFolder:
    """A file gets its name only once its hash is right. Until then it is a partial file, which a later pull resumes."""

    def __init__(self, path: Path, run_id: str, reporter: Reporter, *, one_run_only: bool) -> None:
        """With `one_run_only`, a folder that holds another run is moved aside."""
        others = sorted(found.name for found in (path / _OURS).glob("*") if found.name != run_id)
        if others and one_run_only:
            names = (f"{path.name}.{others[-1]}{f'.{number}' if number else ''}" for number in itertools.count())
            aside = path.rename(next(free for name in names if not (free := path.with_name(name)).exists()))
            if is_ignored_by_us(path):
                ignore_pulled_folder(aside)
            reporter.say(f"The earlier run's results have been moved to {aside}.")
        elif others:
            reporter.warn(f"{path} also holds files of the run {others[-1]}.")
        self.path = path.resolve()
        self.own = self.path / _OURS / run_id
        has_files_already = path.is_dir() and any(path.iterdir())
        (self.own / "partial").mkdir(parents=True, exist_ok=True)
        if not has_files_already:
            ignore_pulled_folder(path.absolute())
        self._safe_folders = {self.path}
        self._reporter, self._received = reporter, 0

    def reporting(self, wanted: Sequence[tuple[SavedFile, int]]) -> AbstractContextManager[None]:
        self._received = 0
        total = sum(file.size - offset for file, offset in wanted)
        return reporting(self._reporter, "pulling", total, lambda: self._received)

    def still_wanted(self, files: Sequence[SavedFile]) -> list[tuple[SavedFile, int]]:
        """Those that are not here yet, each with how much of it is. It refuses before anything is overwritten."""
        record = self.own / "pulled.json"
        ours: dict[str, list[str]] = json.loads(record.read_bytes()) if record.exists() else {}
        partial = {entry.name: entry.stat().st_size for entry in os.scandir(self.own / "partial")}
        wanted, in_the_way = [], []
        self._refuse_names_that_collide(files)
        for file in files:
            target = self._target(file)
            found = _sha256(target).hexdigest() if target.is_file() and not target.is_symlink() else None
            if found == file.sha256:
                continue
            if os.path.lexists(target) and found not in ours.get(file.path, ()):
                in_the_way.append(file.path)
            wanted.append((file, min(file.size, partial.get(self._partial(file).name, 0))))
            ours[file.path] = [*([found] if found else []), file.sha256]
        if in_the_way:
            raise SettingsError(
                f"{self.path} already has {_some(in_the_way)} with other content, which this run did not put there. "
                "Nothing was overwritten. Move that away, or pull to another folder with --to."
            )
        write_private(record, json.dumps(ours))
        return wanted

    def place(self, file: SavedFile, offset: int, pieces: Iterable[bytes]) -> bool:
        """Takes the file's content from the offset on. Returns whether the file is then whole and right."""
        partial = self._partial(file)
        digest = _sha256(partial) if offset else hashlib.sha256()
        with partial.open("ab" if offset else "wb") as written:
            for data in pieces:
                if (offset := offset + len(data)) > file.size:
                    break
                digest.update(data)
                written.write(data)
                self._received += len(data)
        if offset != file.size or digest.hexdigest() != file.sha256:
            partial.unlink()
            return False
        if file.executable:
            partial.chmod((mode := partial.stat().st_mode) | (mode & 0o444) >> 2)
        (target := self._target(file)).parent.mkdir(parents=True, exist_ok=True)
        partial.replace(target)
        return True

    def finish(self, manifest: bytes, logs: Sequence[Path]) -> None:
        for log in logs:
            (copy := self.own / log.name).unlink(missing_ok=True)
            try:
                copy.hardlink_to(log)
            except OSError:
                shutil.copyfile(log, copy)
        write_private(self.own / "manifest.json", manifest)
        shutil.rmtree(self.own / "partial")

    def _refuse_names_that_collide(self, files: Sequence[SavedFile]) -> None:
        """On a disk that ignores case, as a Mac's does, one file would silently replace another."""
        same = (lambda path: unicodedata.normalize("NFC", path).casefold()) if (self.own / "PARTIAL").exists() else str
        if twice := [name for name, count in Counter(same(file.path) for file in files).items() if count > 1]:
            raise SettingsError(
                f"Two of the results would both be {_some(twice)} in {self.path}. Pull them one by one."
            )

    def _target(self, file: SavedFile) -> Path:
        parts = file.path.split("/")
        if {"", ".", ".."} & set(parts) or "\0" in file.path or parts[0].lower() in (_OURS, ".git"):
            raise MachineError(
                f"The results name a file {file.path!r}, which is no place in {self.path}. It was refused."
            )
        target = self.path.joinpath(*parts)
        if target.parent not in self._safe_folders:
            if not target.parent.resolve().is_relative_to(self.path):
                raise SettingsError(
                    f"{target.parent} is a link that leads out of {self.path}, so nothing was written there."
                )
            self._safe_folders.add(target.parent)
        return target

    def _partial(self, file: SavedFile) -> Path:
        return self.own / "partial" / hashlib.sha256(os.fsencode(f"{file.sha256} {file.path}")).hexdigest()


def _some(paths: Sequence[str]) -> str:
    return ", ".join(map(repr, paths[:3])) + (f" and {len(paths) - 3} more files" if len(paths) > 3 else "")


def _sha256(path: Path) -> "hashlib._Hash":
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256")
