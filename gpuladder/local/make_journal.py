"""What this computer keeps of a make, so that `wait`, `cancel` and the reaper can go on with it.

The store says which runs there are. This has the rest: the jobs as they were planned, and the machines' allowances."""

import fcntl
import json
import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gpuladder.core.errors import SettingsError
from gpuladder.local.files import state_path, write_private

_KEPT = 20


def _folder_of(project: str) -> Path:
    return state_path("makes", project)


def is_unfinished_here(project: str, make_id: str) -> bool:
    return Journal(project, make_id).is_unfinished


def journals_of(project: str) -> list["Journal"]:
    """The newest comes first."""
    found = (Journal(project, path.parent.name) for path in _folder_of(project).glob("*/about.json"))
    return sorted(found, key=lambda journal: -journal.about.get("created", 0))


class Journal:
    def __init__(self, project: str, make_id: str) -> None:
        self.id, self._project, self._folder = make_id, project, _folder_of(project) / make_id

    @property
    def about(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            return dict(json.loads((self._folder / "about.json").read_bytes()))
        return {}

    @property
    def is_unfinished(self) -> bool:
        return (self._folder / "plan").exists()

    def begin(self, about: dict[str, Any]) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(self._folder / "about.json", json.dumps(about))
        for old in [it for it in journals_of(self._project) if not it.is_unfinished][_KEPT:]:
            shutil.rmtree(old._folder, ignore_errors=True)

    def keep_plan(self, sealed: bytes) -> None:
        """From here on the make is unfinished."""
        write_private(self._folder / "plan", sealed)

    def plan(self) -> bytes:
        try:
            return (self._folder / "plan").read_bytes()
        except FileNotFoundError:
            raise SettingsError(f"The make {self.id} has ended.") from None

    def key(self) -> str:
        """It seals the plan, which has secrets. It lies with the machines' SSH keys, which open as much."""
        if not (path := self._key_path).exists():
            write_private(path, secrets.token_hex(32))
        return path.read_text("ascii")

    def finish(self) -> None:
        (self._folder / "plan").unlink(missing_ok=True)
        self._key_path.unlink(missing_ok=True)

    def add(self, kind: str, name: str, fields: dict[str, Any], *, must_last: bool = False) -> None:
        """The fields take the place of those that were added before under that kind and name."""
        self.add_all(kind, {name: fields}, must_last=must_last)

    def add_all(self, kind: str, by_name: dict[str, dict[str, Any]], *, must_last: bool = False) -> None:
        with (self._folder / "events").open("a", encoding="ascii") as file:
            # The line before may have been cut short.
            file.write("".join(f"\n{json.dumps([kind, name, fields])}" for name, fields in by_name.items()))
            if must_last:
                file.flush()
                os.fsync(file.fileno())

    def read(self, kind: str) -> dict[str, dict[str, Any]]:
        found = {}
        with suppress(FileNotFoundError), (self._folder / "events").open("rb") as lines:
            for line in lines:
                with suppress(ValueError):
                    if (event := json.loads(line))[0] == kind:
                        found[event[1]] = event[2]
        return found

    def ask_to_cancel(self, jobs: Collection[str]) -> None:
        write_private(self._folder / "cancelled", json.dumps(sorted({*self.cancelled(), *jobs})))

    def cancelled(self) -> list[str]:
        with suppress(FileNotFoundError):
            return list(json.loads((self._folder / "cancelled").read_bytes()))
        return []

    @contextmanager
    def driving(self) -> Iterator[bool]:
        """Yields whether this process is the one that now drives the make. The system frees that when it dies."""
        with (self._folder / "lock").open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True

    @property
    def is_driven(self) -> bool:
        with suppress(FileNotFoundError), self.driving() as is_free:
            return not is_free
        return False

    @property
    def _key_path(self) -> Path:
        return state_path("make-keys", self.id)
