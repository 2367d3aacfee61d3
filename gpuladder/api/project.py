"""Project: a folder of settings, and the stacks that its state backend holds.

Each method imports what it needs when it is called, so that only those that run Pulumi load it."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Self

from gpuladder.api.calls import OnEvent, api_call
from gpuladder.api.context import Context
from gpuladder.api.results import DeletedOrphan, DoctorReport, Intents, Listing, MachineChecks, ReapReport, RunStatuses
from gpuladder.api.stack import Stack
from gpuladder.core.names import parse_name
from gpuladder.engine.project import ProjectFolder, find_project, write_project
from gpuladder.lanes.settings import Settings, parse_settings
from gpuladder.local.clock import CallbackClock


class Project:
    """Get one from `Project.open` or `Project.init`. Threads may share it, if each acts on a stack of its own.

    `on_event` is called with each piece of progress, perhaps from another thread. Nothing is ever printed."""

    def __init__(self, folder: ProjectFolder, on_event: OnEvent | None = None) -> None:
        self._folder, self._on_event = folder, on_event

    def __repr__(self) -> str:
        return f"Project({str(self.folder)!r})"

    @classmethod
    @api_call
    def open(cls, folder: str | PathLike[str] | None = None, *, on_event: OnEvent | None = None) -> Self:
        """The project in that folder or above it. With none, GPULADDER_PROJECT or else the current folder."""
        start = None if folder is None else Path(folder)
        return cls(find_project(start, CallbackClock(on_event)), on_event)

    @classmethod
    @api_call
    def init(cls, folder: str | PathLike[str], *, repo: str | None = None, on_event: OnEvent | None = None) -> Self:
        """Writes whatever a project folder lacks, and opens it. `repo` is what its machines check out."""
        defaults = {"intent": "eval", "ttlDays": 3} | ({"repo": repo} if repo else {})
        parse_settings(defaults, {}, "anyone")
        clock, path = CallbackClock(on_event), Path(folder).expanduser()
        written = write_project(path, defaults, clock)
        clock.say(f"Wrote {', '.join(written) or 'nothing new'} in {path}. Next, run `gpuladder doctor` there.")
        return cls.open(path, on_event=on_event)

    @property
    def folder(self) -> Path:
        return self._folder.folder

    def stack(self, name: str | int, suffix: str | None = None) -> Stack:
        """The stack named 156, issue-156 or epm-issue-156. It need not exist yet."""
        return Stack(self._folder, parse_name(str(name), suffix), self._on_event)

    @api_call
    def list(self) -> Listing:
        """Our machines on every lane. If a site cannot be asked it raises, with the rest as the error's `result`."""
        from gpuladder.api.listing import list_machines

        return list_machines(self._context())

    @api_call
    def runs(self) -> RunStatuses:
        """How each stack's run stands."""
        from gpuladder.api.run_status import all_statuses

        return all_statuses(self._context())

    @api_call
    def reap(self, *, dry_run: bool = False, parallel: int = 10) -> ReapReport:
        """Recovers lost runs, and destroys every expired stack whose results are saved and whose guard passes.

        It raises if anything that has expired still bills."""
        from gpuladder.api.reap import reap

        return reap(self._context(), dry_run, parallel)

    @api_call
    def delete_orphan(
        self, machine_id: str, *, dry_run: bool = False, confirm: Callable[[str], bool] | None = None
    ) -> DeletedOrphan:
        """Deletes a machine that has gpuladder's marker but no stack here. `confirm`, if given, is asked first."""
        from gpuladder.api.reap import delete_orphan

        return delete_orphan(self._context(), machine_id, dry_run, confirm)

    @api_call
    def health(self) -> MachineChecks:
        """As `Stack.health`, on all of the user's machines."""
        from gpuladder.api.health import health

        return health(self._context(), None)

    @api_call
    def keys(self, *, push: bool = False) -> MachineChecks:
        """As `Stack.keys`, on all of the user's running machines."""
        from gpuladder.api.keys import keys

        return keys(self._context(), None, push)

    @api_call
    def doctor(self) -> DoctorReport:
        """Checks the engine, the backend, credentials, quota, the repository and the .env. It rents nothing."""
        from gpuladder.api.doctor import doctor

        return doctor(self._context(), None)

    def _context(self) -> Context:
        return Context(self._folder, CallbackClock(self._on_event))


@api_call
def list_intents(project: Project | None = None) -> Intents:
    """The built-in intents, and those that the project's settings add."""
    from gpuladder.api.planning import describe_intents

    return describe_intents(project._folder.settings() if project else Settings())
