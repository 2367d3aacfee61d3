"""Copies inputs from the cache to their paths. A file that is still there from an earlier run, untouched, stays."""
# ruff: noqa: PTH103, PTH104, PTH108, PTH120 (there may be millions of files, and pathlib is slow)

import filecmp
import os
import re
import shutil
import stat
import subprocess
import threading
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import compress
from pathlib import Path

from gpuladder.agent.folder import RunFolder, read_if_there
from gpuladder.agent.input_order import InputError
from gpuladder.agent.inputs.cache import InputCache
from gpuladder.agent.inputs.packs import key_of
from gpuladder.agent.inputs.placed import Placed
from gpuladder.core.job_keys import UPSTREAM_PATH
from gpuladder.core.pinned_inputs import ListedFile, PinnedInput, code_covered_by, is_a_safe_name
from gpuladder.store.workers import for_each

_SMALL_BYTES = 1 << 20
_AT_ONCE, _BATCH_FILES = 4, 250
# A run's last writes may be a moment later than its end is on record.
_END_SLACK_SECONDS = 1


def root_of(folder: Path, path: str) -> Path:
    if path == UPSTREAM_PATH:
        return folder
    typed = folder / (Path.home() / path[2:] if path.startswith("~") else path)
    return typed.parent.resolve() / typed.name


class Place:
    """One input's path, for a command that runs in `folder`."""

    def __init__(self, workspace: Path, folder: Path, pin: PinnedInput) -> None:
        self._workspace, self._folder, self._pin = workspace, folder.resolve(), pin
        self._root = root_of(self._folder, pin.path)
        self._placed = Placed.at(workspace, self._root)
        self._is_inside = self._root.is_relative_to(self._folder)

    def look_again(self) -> None:
        vars(self).pop("_untouched", None)

    def untouched_in_the_folder(self) -> Iterator[str]:
        """Their paths from the working folder."""
        place = str(self._root.relative_to(self._folder)) if self._is_inside else ""
        if place:
            yield from (f"{place}/{it}".removeprefix("./").removesuffix("/") for it in self._untouched)

    def is_as_wanted(self) -> bool:
        return self._placed.listing == self._pin.listing and len(self._untouched) == len(self._placed.names)

    def check(self, code: Collection[str]) -> None:
        pin, ours = self._pin, (self._folder, self._workspace.resolve() / ".gpuladder", Path.home() / ".gpuladder")
        if pin.path != UPSTREAM_PATH and any(it.is_relative_to(self._root) for it in ours):
            raise InputError(pin, "would cover the code. Give it a path of its own")
        if not (self._is_inside or pin.is_outside):
            raise InputError(pin, "is to go below a link that leads out of the working folder")
        if self._is_inside and (name := code_covered_by(self._below_the_folder, pin.is_in_place, code)):
            raise InputError(pin, f"would cover {name!r} of the code. Give it a path of its own")

    def fill(self, cache: InputCache, code: Collection[str], *, owns_the_folder: bool, force: bool) -> None:
        """Raises InputError, before anything is changed, rather than replace what somebody may want."""
        try:
            self._keep_out_of_git()
            if self.is_as_wanted():
                return
            cache.packs.refresh()
            wanted = [file for file in cache.files(self._pin) if self._untouched.get(file.name) != _content_of(file)]
            if unsafe := next((file.name for file in wanted if not is_a_safe_name(file.name)), None):
                raise InputError(self._pin, f"has a file {unsafe!r}, which is no place below its path")
            in_the_way = self._in_the_way(wanted)
            if not (force or (owns_the_folder and self._is_inside)):
                self._refuse_to_lose_work(in_the_way, cache, code)
            self._remove_what_is_not_wanted(cache, in_the_way)
            self._write(cache, wanted)
            self._note(cache)
        except OSError as error:
            raise InputError(self._pin, f"could not be put in its place: {error.strerror or error}") from None
        finally:
            cache.release(self._pin)

    @cached_property
    def _untouched(self) -> dict[str, int]:
        """By name, the content of each file that is as it was placed."""
        placed = self._placed
        return dict(compress(zip(placed.names, placed.contents, strict=True), placed.are_untouched(self._root)))

    @property
    def _below_the_folder(self) -> str:
        return str(self._root.relative_to(self._folder))

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}" if name else str(self._root)

    def _in_the_way(self, wanted: list[ListedFile]) -> dict[str, ListedFile | None]:
        """What is at the path of a file, with that file, and whatever is at the path of a folder and is none."""
        found, is_there = dict[str, ListedFile | None](), dict[str, bool]()

        def has_folder(name: str) -> bool:
            if name not in is_there:
                is_there[name] = False
                with suppress(FileNotFoundError):
                    if not name or has_folder(name.rpartition("/")[0]):
                        is_there[name] = stat.S_ISDIR(os.lstat(self._path(name)).st_mode)
                        found.update({} if is_there[name] else {name: None})
            return is_there[name]

        for file in wanted:
            is_reached = not file.name or has_folder(file.name.rpartition("/")[0])
            if is_reached and not file.name.endswith("/") and os.path.lexists(self._path(file.name)):
                found[file.name] = file
        return found

    def _refuse_to_lose_work(
        self, in_the_way: dict[str, ListedFile | None], cache: InputCache, code: Collection[str]
    ) -> None:
        for name, file in in_the_way.items():
            path = Path(self._path(name))
            inner = [it for it in path.rglob("*") if not it.is_dir()] if _is_folder(path) else [path]
            for one in (it for it in inner if str(it)[len(str(self._root)) + 1 :] not in self._untouched):
                is_a_link_of_the_code = self._is_inside and str(one.relative_to(self._folder)) in code
                is_the_same = file and one.is_file() and _has_the_content(one, file, cache)
                if not (is_the_same or (is_a_link_of_the_code and one.is_symlink()) or self._is_a_runs(one)):
                    raise InputError(
                        self._pin,
                        f"would replace {str(one)!r}, which is on the machine already and differs. Move that away, or "
                        "give the input another path. `gpuladder push --force` overwrites it",
                    )

    def _is_a_runs(self, path: Path) -> bool:
        """What a command has written to an earlier input has been saved with its outputs, if it was wanted."""
        changed = path.lstat().st_ctime
        return bool(self._placed.listing) and any(start <= changed <= end for start, end in self._times_of_runs)

    @cached_property
    def _times_of_runs(self) -> list[tuple[float, float]]:
        runs = (self._workspace / ".gpuladder" / "runs").glob("*")
        records = [record for run in runs if (record := RunFolder(self._workspace, run.name).record())]
        return [
            (it.started_at - _END_SLACK_SECONDS / 10, (it.ended_at or it.taken_at or 0) + _END_SLACK_SECONDS)
            for it in records
            if it.started_at and (it.saved or it.attempt > 1 or it.output_files == 0)
        ]

    def _remove_what_is_not_wanted(self, cache: InputCache, in_the_way: Collection[str]) -> None:
        gone = set(self._untouched)
        for file in cache.files(self._pin) if gone else ():
            gone.discard(file.name)
        for name in (*gone, *in_the_way):
            path = Path(self._path(name))
            with suppress(FileNotFoundError, NotADirectoryError):
                shutil.rmtree(path) if _is_folder(path) else path.unlink()
        for folder in sorted({str(above) for name in gone for above in Path(name).parents[:-1]}, reverse=True):
            with suppress(OSError):
                Path(self._path(folder)).rmdir()

    def _write(self, cache: InputCache, wanted: list[ListedFile]) -> None:
        self._make_the_top(is_one_file=bool(wanted) and not wanted[0].name)
        for folder in {file.name.rpartition("/")[0] for file in wanted} - {""}:
            os.makedirs(self._path(folder), exist_ok=True)
        files = [file for file in wanted if not file.name.endswith("/")]
        size = sum(max(0, file.size) for file in files)
        is_one_disk = self._root.parent.stat().st_dev == cache.folder.stat().st_dev
        moved = list[ListedFile]()
        if is_one_disk and cache.make_room(size) < size + cache.reserve_bytes() and cache.is_only_for(self._pin):
            # There is no room for both, so the cache gives its own up.
            cache.forget_what_is_whole()
            cache.unpack(files)
            last = {file.id: file for file in files if file.size}
            files, moved = [file for file in files if last.get(file.id) is not file], list(last.values())
        small = [it for it in files if 0 <= it.size <= _SMALL_BYTES]
        batches = (small[at : at + _BATCH_FILES] for at in range(0, len(small), _BATCH_FILES))
        for_each(batches, lambda batch: self._copy_small(cache, batch), _AT_ONCE)
        for_each((it for it in files if not 0 <= it.size <= _SMALL_BYTES), lambda it: self._copy(cache, it), _AT_ONCE)
        for file in moved:
            Path(cache.path_of(file)).chmod(_mode_of(file))
            os.rename(cache.path_of(file), self._path(file.name))

    def _make_the_top(self, *, is_one_file: bool) -> None:
        folder = self._root.parent if is_one_file else self._root
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except PermissionError:
            make = ["sudo", "-n", "install", "-d", "-o", str(os.getuid()), "-g", str(os.getgid()), "--", str(folder)]
            may_ask = shutil.which("sudo") and not os.environ.get("GPULADDER_BORROWED")
            if not may_ask or subprocess.run(make, capture_output=True, check=False).returncode:
                raise

    def _copy_small(self, cache: InputCache, files: list[ListedFile]) -> None:
        for file, data in zip(files, cache.read_each(files), strict=True):
            target = os.open(self._path(file.name), os.O_WRONLY | os.O_CREAT | os.O_EXCL, _mode_of(file))
            try:
                is_whole = os.write(target, data) == file.size
            finally:
                os.close(target)
            if not is_whole:
                os.unlink(self._path(file.name))
                self._copy(cache, file)

    def _copy(self, cache: InputCache, file: ListedFile) -> None:
        target = self._path(file.name)
        draft = Path(os.path.dirname(target), f".gpuladder-draft-{threading.get_native_id()}")
        try:
            if not cache.has(file):
                cache.forget_what_is_whole()
                raise OSError("its copy in the machine's cache is damaged. Run it again")
            if (packed := cache.packs.read(file.id)) is not None:
                draft.write_bytes(packed)
            elif not cache.spares.move(file, draft):
                shutil.copyfile(cache.path_of(file), draft)
            draft.chmod(_mode_of(file))
            draft.rename(target)
        finally:
            draft.unlink(missing_ok=True)

    def _note(self, cache: InputCache) -> None:
        placed = Placed(self._pin.listing)
        for file in cache.files(self._pin):
            placed.add(file.name, _content_of(file), os.lstat(self._path(file.name)))
        placed.save(self._workspace, self._root)

    def _keep_out_of_git(self) -> None:
        if self._is_inside and self._root != self._folder and (self._folder / ".git").is_dir():
            escaped = re.sub(r"[][*?\\ !#]", r"\\\g<0>", self._below_the_folder)
            line, excluded = os.fsencode("/" + re.sub(r"[\r\n]", "?", escaped)), self._folder / ".git/info/exclude"
            if line not in read_if_there(excluded).splitlines():
                excluded.parent.mkdir(exist_ok=True)
                with excluded.open("ab") as file:
                    file.write(b"\n" + line + b"\n")


def _has_the_content(path: Path, file: ListedFile, cache: InputCache) -> bool:
    if not file.size:
        return not path.stat().st_size
    if (packed := cache.packs.read(file.id)) is None:
        return filecmp.cmp(path, cache.path_of(file), shallow=False)
    return path.stat().st_size == file.size and path.read_bytes() == packed


def _content_of(file: ListedFile) -> int:
    return key_of(file.id) * 2 + file.is_executable


def _mode_of(file: ListedFile) -> int:
    return 0o755 if file.is_executable else 0o644


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
