"""The cost records of a project, in its state backend. No record is ever rewritten, so writers need no lock."""

import os
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Protocol

from pydantic import ValidationError

from gpuladder.config.settings_file import project_outline
from gpuladder.core.caller import Caller
from gpuladder.core.costs import CostRecord
from gpuladder.core.errors import GpuladderError
from gpuladder.engine.login import backend_url, folder_of_backend, require_login


class _Shelf(Protocol):
    def add(self, record: CostRecord) -> None: ...

    def read(self, machines: Collection[str] | None) -> Iterator[bytes]:
        """Each record's JSON. It may leave out those of other machines."""


class CostBook:
    def __init__(self, project: Path, caller: Caller) -> None:
        self._project, self._caller = project, caller
        self._added: set[str] = set()
        self._has_warned = self._spares_pulumi = False

    def add(self, record: CostRecord) -> None:
        """It only warns if it fails, since nothing may stand in the way of ending a machine."""
        for other in record.of_other_nodes:
            self.add(other)
        if record.key in self._added or (self._spares_pulumi and not backend_url(self._project).startswith("file://")):
            return
        self._added.add(record.key)
        try:
            self._shelf.add(record)
        except (GpuladderError, OSError) as error:
            if not self._has_warned:
                self._has_warned = True
                self._caller.reporter.warn(
                    f"A record of what {record.name} costs was not saved in the backend: {error}"
                )

    def spare_pulumi(self) -> None:
        """For a command that only reads. What it sees is seen again by the next that changes anything."""
        self._spares_pulumi = True

    @contextmanager
    def even_through_pulumi(self) -> Iterator[None]:
        before, self._spares_pulumi = self._spares_pulumi, False
        try:
            yield
        finally:
            self._spares_pulumi = before

    def read(self, machines: Collection[str] | None = None) -> dict[str, list[CostRecord]]:
        """By machine, for all or for those with these keys."""
        found: dict[str, list[CostRecord]] = {}
        damaged = 0
        for text in self._shelf.read(machines):
            try:
                record = CostRecord.model_validate_json(text)
            except ValidationError:
                damaged += 1
                continue
            if machines is None or record.machine in machines:
                found.setdefault(record.machine, []).append(record)
        if damaged:
            self._caller.reporter.warn(f"{damaged} cost records in the backend cannot be read, and are left out.")
        return found

    @cached_property
    def _shelf(self) -> _Shelf:
        require_login(self._project)
        url, name = backend_url(self._project), str(project_outline(self._project).get("name", ""))
        if url.startswith("file://"):
            return _Folder(folder_of_backend(self._project, url) / ".pulumi" / "gpuladder-costs" / name)
        from gpuladder.engine.cost_stacks import CostStacks

        return CostStacks(url, name, self._caller)


class _Folder:
    """One file for each record."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def add(self, record: CostRecord) -> None:
        target = self._path / f"{record.key}.json"
        if target.exists():
            return
        self._path.mkdir(parents=True, exist_ok=True)
        draft = self._path / f".{secrets.token_hex(8)}"
        try:
            draft.write_text(record.model_dump_json(by_alias=True), "utf-8")
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def read(self, machines: Collection[str] | None) -> Iterator[bytes]:
        with suppress(FileNotFoundError), os.scandir(self._path) as entries:
            for entry in entries:
                if entry.name.endswith(".json") and (machines is None or entry.name.partition(".")[0] in machines):
                    yield Path(entry.path).read_bytes()
