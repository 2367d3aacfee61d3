"""Project: a folder of settings, and the stacks that its state backend holds.

Each method imports what it needs when it is called, so that only those that run Pulumi load it."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Self, Unpack

from gpuladder.api.calls import OnEvent, api_call
from gpuladder.api.make import Make
from gpuladder.api.run import Family, Folder, Run, as_path, ref_to, submit_job
from gpuladder.api.stack import Stack
from gpuladder.api.timer import Timer
from gpuladder.api.wanted import RunWanted, Wanted, changes_for, job_from, texts_of
from gpuladder.core.history import History
from gpuladder.core.job import Job
from gpuladder.core.make_report import MakeReport
from gpuladder.core.pruning import Pruned
from gpuladder.core.reports import (
    CostReport,
    DeletedOrphan,
    DoctorReport,
    Intents,
    ListedVolume,
    Listing,
    MachineChecks,
    OfferListing,
    ReapReport,
    RunStatuses,
    VolumeDeleted,
    VolumeListing,
)
from gpuladder.core.run_status import RunStatus
from gpuladder.engine.login import has_login
from gpuladder.engine.project import ProjectFolder
from gpuladder.engine.project_setup import (
    find_project,
    make_own_project,
    new_project_settings,
    relies_on_own_project,
    write_project,
)
from gpuladder.lanes.settings import Settings, parse_settings
from gpuladder.local.caller import caller_here
from gpuladder.local.projects import checkout_around, is_chosen, remember_project, remembered_project
from gpuladder.machines.context import Context
from gpuladder.runs.context import new_context


class Project:
    """Get one from `Project.open` or `Project.init`. Threads may share it, if each acts on a stack of its own.

    `on_event` is called with each piece of progress, perhaps from another thread. Nothing is ever printed."""

    def __init__(self, folder: ProjectFolder, on_event: OnEvent | None = None) -> None:
        self._folder, self._on_event = folder, on_event

    def __repr__(self) -> str:
        return f"Project({str(self.folder)!r})"

    @classmethod
    @api_call
    def open(
        cls, folder: str | PathLike[str] | None = None, *, on_event: OnEvent | None = None, create: bool = False
    ) -> Self:
        """The project in that folder or above it. With none: GPULADDER_PROJECT, the current folder, or the last made.

        With `create`, a user who has no project at all gets one in their own folders."""
        start, caller = None if folder is None else Path(folder), caller_here(on_event)
        if create and not (start or is_chosen() or remembered_project()):
            start = make_own_project(new_project_settings(), caller.reporter)
        return cls(find_project(start, caller.reporter), on_event)

    @classmethod
    @api_call
    def init(
        cls,
        folder: Folder = None,
        *,
        repo: str | None = None,
        code: Folder = None,
        on_event: OnEvent | None = None,
    ) -> Self:
        """Writes whatever a project folder lacks, remembers it and opens it. `repo` is what its machines check out.

        The checkout that has `code`, or else the project, gets a gpuladder.yaml to start from if it has none.
        With no `folder` it is the current one, unless the user's project is one that gpuladder makes by itself."""
        from gpuladder.runs.make.starting import write_starting_file

        caller, path = caller_here(on_event), Path(folder or ".").expanduser()
        if not (folder or repo) and checkout_around(Path.cwd()) and relies_on_own_project():
            project = cls.open(on_event=on_event, create=True)
            if not write_starting_file([Path(code or ".")], caller.reporter):
                caller.reporter.say("Wrote nothing, since this checkout has a job file already, or no script.")
            return project
        defaults = new_project_settings() | ({"repo": repo} if repo else {})
        parse_settings(defaults, {}, "anyone")
        written = write_project(path, defaults, caller.reporter)
        caller.reporter.say(f"Wrote {', '.join(written) or 'nothing new'} in {path.resolve()}.")
        write_starting_file([*([Path(code)] if code else []), path], caller.reporter)
        before = remembered_project()
        remember_project(path)
        instead = f", and no longer {before}" if before and before != path.resolve() else ""
        then = "" if has_login(path) else "`pulumi login` or `pulumi login --local`, to give its state a place, and "
        caller.reporter.say(
            f"Commands that are run outside any project use this one{instead}. Next, run {then}`gpuladder doctor`."
        )
        return cls.open(path, on_event=on_event)

    @property
    def folder(self) -> Path:
        return self._folder.folder

    def stack(self, name: str | int, suffix: str | None = None) -> Stack:
        """The stack of that name, or whose machine has it. A number is issue-N. It need not exist yet."""
        return Stack(self._folder, self._folder.stack_named(str(name), suffix), self._on_event)

    @api_call
    def submit(self, job: Job, *, wait_for_capacity: bool = False) -> Run:
        """Hands the job to a machine that is up and fits it, or else rents one.

        It returns once the command has started, or is in a machine's queue."""
        with submit_job(self._context_for(job.name), job, wait_for_capacity) as opened:
            return Run(opened.run.id, partial(self._context_for, job.name))

    @api_call
    def run(self, job: Job, *, to: Folder = None, wait_for_capacity: bool = False) -> RunStatus:
        """As `submit(job).wait(to=to)`, and quicker, since both take one login."""
        from gpuladder.runs.attending import attending

        context = self._context_for(job.name)
        with attending(context, as_path(to)), submit_job(context, job, wait_for_capacity, will_follow=True) as opened:
            from gpuladder.runs.waiting import wait

            return wait(opened, as_path(to))

    @api_call
    def make(
        self,
        *jobs: str,
        code: Folder = None,
        file: Folder = None,
        force: bool = False,
        accept: bool = False,
        dry_run: bool = False,
        detach: bool = False,
        each: Mapping[str, Sequence[object]] | None = None,
        parallel: int | None = None,
        to: Folder = None,
        allow_mounts: Sequence[str | PathLike[str]] = (),
        wait_for_capacity: bool = False,
        **wanted: Unpack[RunWanted],
    ) -> MakeReport:
        """Brings these jobs of the gpuladder.yaml in `code`, or all, up to date. `wanted` overrides the file.

        `file` may be a SkyPilot task. A job that has failed is no error: see the result's `exit_status`."""
        from gpuladder.runs.make import control
        from gpuladder.runs.make.planning import plan_file
        from gpuladder.runs.make.reading import MakeRequest, read_jobs

        request = MakeRequest(
            Path(code or "."),
            as_path(file),
            jobs,
            flags=job_from("flags", "true", code, wanted),
            each=texts_of(each or {}),
            machines=parallel,
            force=force,
            accept=accept,
            is_dry_run=dry_run,
            allowed_mounts=[Path(it) for it in allow_mounts],
            to=as_path(to),
            wait_for_capacity=wait_for_capacity,
        )
        context = self._context()
        plan = plan_file(context, read_jobs(request, context.reporter, context.project), request)
        return control.dry_run(context, plan) if dry_run else control.make(context, plan, detach=detach)

    @api_call
    def find_make(self, name: str | None = None, *, code: Folder = None) -> Make | None:
        """One of this computer's makes: by its id, its stack, or a job that is a sweep or has yet to end.

        With no name it is the latest of the job file in `code`, or else the one that is unfinished."""
        from gpuladder.runs.make.finding import latest_make, make_named

        if name is None:
            journal = latest_make(self._context(), Path(code or ".").expanduser().resolve())
            return Make(journal, (), self._context) if journal else None
        found = make_named(self._context(), name.strip().lower().replace("_", "-"))
        return Make(*found, self._context) if found else None

    @property
    def timer(self) -> Timer:
        return Timer(self.folder, self._on_event)

    def find_run(self, id_or_name: str | int | None = None) -> Run:
        """The run whose id is or begins so, or whichever is that name's latest. It is read only when it is used.

        With neither, it is the user's newest run."""
        if id_or_name is None:
            from gpuladder.runs.finding import newest_own_run

            return Run(newest_own_run(self._context()).id, self._context)
        ref = ref_to(self._folder, id_or_name)
        return Run(ref, self._context) if isinstance(ref, str) else Stack(self._folder, ref, self._on_event).last_run

    @property
    def mine(self) -> Family:
        """Every stack of the user's own that has a machine, or may have one."""
        return Family(None, self._context)

    @api_call
    def offers(self, *, refresh: bool = False, **wanted: Unpack[Wanted]) -> OfferListing:
        """The ladder for these requirements, with prices and stock. `refresh` passes over the cache."""
        from gpuladder.machines.offers import list_offers

        return list_offers(self._context(), None, changes_for(wanted), refresh)

    @api_call
    def cost(self, *, since: str | datetime | timedelta | None = None, by: str = "name") -> CostReport:
        """What this backend's machines have cost, ended ones too, by "owner", "name", "lane" or "day"."""
        from gpuladder.machines.costs import cost_report

        return cost_report(self._context(), since, by)

    @api_call
    def volumes(self) -> VolumeListing:
        """The account's network volumes, and what they cost."""
        from gpuladder.machines.volumes import list_volumes

        return list_volumes(self._context())

    @api_call
    def create_volume(self, name: str, *, size_gb: int = 100, data_center: str | None = None) -> ListedVolume:
        """It bills until `delete_volume`. With no data centre, the one with the most cards in stock is taken."""
        from gpuladder.machines.volumes import create_volume

        return create_volume(self._context(), name, size_gb, data_center)

    @api_call
    def delete_volume(self, name: str, *, confirm: Callable[[str], bool] | None = None) -> VolumeDeleted:
        """Deletes one that no machine has, by name or id. `confirm`, if given, is asked first."""
        from gpuladder.machines.volumes import delete_volume

        return delete_volume(self._context(), name, confirm)

    @api_call
    def list(self, *, mine: bool = False, gpu_use: bool = False) -> Listing:
        """Our machines on every lane. If a site cannot be asked it raises, with the rest as the error's `result`.

        With `gpu_use`, each running machine whose key this computer has is asked how busy its cards are."""
        from gpuladder.machines.listing import list_machines

        return list_machines(self._context(), mine, gpu_use)

    @api_call
    def runs(self) -> RunStatuses:
        """How each name's latest run stands."""
        from gpuladder.runs.status import all_statuses

        (context := self._context()).costs.spare_pulumi()
        return all_statuses(context)

    @api_call
    def history(
        self,
        name: str | int | None = None,
        *,
        sort: str | None = None,
        since: str | datetime | timedelta | None = None,
        where: Sequence[str] | str = (),
    ) -> History:
        """The runs of that name and its sweep, or all, newest first. It asks the stores, and no machine or cloud.

        `sort` is a metric, a variable or a column, highest first after a minus. `where` has such as "loss<0.5"."""
        from gpuladder.core.durations import start_of
        from gpuladder.runs.history.listing import history

        context, conditions = self._context(), [where] if isinstance(where, str) else where
        stack = None if name is None else self._folder.stack_named(str(name).replace("_", "-")).stack
        return history(context, stack, start_of(since, context.clock.now()), conditions, sort)

    @api_call
    def prune(
        self,
        *,
        older_than: str | datetime | timedelta | None = None,
        dry_run: bool = False,
        confirm: Callable[[str], bool] | None = None,
    ) -> Pruned:
        """Deletes your runs that ended longer ago than that, or 30 days, and the content that no kept run needs.

        `confirm`, if given, is asked first."""
        from gpuladder.runs.prune.pruning import prune

        return prune(self._context(), older_than, dry_run, confirm)

    @api_call
    def reap(self, *, dry_run: bool = False, parallel: int = 10) -> ReapReport:
        """Recovers lost runs, and destroys every expired stack whose results are saved and whose guard passes.

        It then starts the jobs of detached makes that are due. It raises if anything that has expired still bills."""
        from gpuladder.runs.make.reaping import reap_and_advance

        return reap_and_advance(self._context(), dry_run, parallel)

    @api_call
    def delete_orphan(
        self, machine_id: str, *, dry_run: bool = False, confirm: Callable[[str], bool] | None = None
    ) -> DeletedOrphan:
        """Deletes a machine that has gpuladder's marker but no stack here. `confirm`, if given, is asked first."""
        from gpuladder.machines.reap import delete_orphan

        return delete_orphan(self._context(), machine_id, dry_run, confirm)

    @api_call
    def health(self) -> MachineChecks:
        """As `Stack.health`, on all of the user's machines."""
        from gpuladder.machines.health import health

        return health(self._context(), None)

    @api_call
    def keys(self, *, push: bool = False) -> MachineChecks:
        """As `Stack.keys`, on all of the user's running machines."""
        from gpuladder.machines.keys import keys

        return keys(self._context(), None, push)

    @api_call
    def doctor(self, *, code: str | PathLike[str] | None = None) -> DoctorReport:
        """Checks the engine, the backend, credentials, quota, the repository and the .env. It rents nothing.

        `code` is a checkout, as for `Stack.run`."""
        from gpuladder.machines.doctor import doctor
        from gpuladder.runs.resolving import settings_of_a_run

        return doctor(
            self._context(), None, None if code is None else partial(settings_of_a_run, self._folder, None, Path(code))
        )

    def _context_for(self, name: str) -> Context:
        return new_context(self._folder, caller_here(self._on_event).about(self._folder.stack_named(name).stack))

    def _context(self) -> Context:
        return new_context(self._folder, caller_here(self._on_event))


@api_call
def list_intents(project: Project | None = None) -> Intents:
    """The built-in intents, and those that the project's settings add."""
    from gpuladder.machines.planning import describe_intents

    return describe_intents(project._folder.settings() if project else Settings())
