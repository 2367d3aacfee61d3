"""Run and Family: what `Project.submit` and `Stack.family` return.

Each method imports what it needs when it is called, so that only those that run Pulumi load it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from gpuladder.api.calls import api_call
from gpuladder.api.wanted import RerunWanted, job_from, texts_of
from gpuladder.core.history import RunDetails
from gpuladder.core.job import Job
from gpuladder.core.names import StackName, begins_a_run_id, is_run_id
from gpuladder.core.reports import AllPulled, MachineState, MachineStates, Plan, Pulled, RunStatuses
from gpuladder.core.run_diff import RunDiff
from gpuladder.core.run_status import RunStatus
from gpuladder.engine.project import ProjectFolder
from gpuladder.local.make_journal import Journal
from gpuladder.machines.context import Context

if TYPE_CHECKING:
    from gpuladder.api.run_files import RunFiles
    from gpuladder.runs.open_run import OpenRun
    from gpuladder.runs.resolving import ResolvedJob

Folder = str | PathLike[str] | None
_AT_ONCE = 8


class Run:
    """One run, or whichever is a name's latest. It keeps no state, so any process on any computer gets the same."""

    def __init__(self, ref: str | StackName, context: Callable[[], Context]) -> None:
        self._ref, self._context = ref, context

    def __repr__(self) -> str:
        return f"Run({self._ref if isinstance(self._ref, str) else self._ref.stack!r})"

    @property
    @api_call
    def id(self) -> str:
        from gpuladder.runs.finding import require_run

        ref = self._ref
        return ref if isinstance(ref, str) and is_run_id(ref) else require_run(self._context(), ref).id

    @api_call
    def show(self) -> RunDetails:
        """Its whole record, with its curves and where its time and money went."""
        from gpuladder.runs.history.showing import show

        with _opened(self._context(), self._ref, to_read=True) as opened:
            return show(opened)

    @property
    def files(self) -> "RunFiles":
        from gpuladder.api.run_files import RunFiles

        return RunFiles(self._ref, lambda: _opened(self._context(), self._ref, to_read=True))

    @api_call
    def diff(self, other: "Run | str") -> RunDiff:
        """What the other run, or the run of that name or id, has differently."""
        from gpuladder.runs.history.comparing import diff

        context = self._context()
        return diff(context, self._ref, other._ref if isinstance(other, Run) else ref_to(context.project, other))

    @api_call
    def pull_code(self, *, to: Folder = None) -> Pulled:
        """Writes the source that it got to `to`, or to results/NAME.ID.code."""
        from gpuladder.runs.history.pulling_code import pull_code

        return pull_code(self._context(), self._ref, as_path(to))

    @api_call
    def rerun(self, *, wait_for_capacity: bool = False, **changes: Unpack[RerunWanted]) -> "Run":
        """Submits its job again, with the recorded code, inputs and package versions, and returns the new run.

        It needs the store and no checkout. What it cannot pin comes as Progress events."""
        from gpuladder.runs.submit import submit

        context, _, job = self._again(changes)
        with submit(context, job, wait_for_capacity=wait_for_capacity) as opened:
            return Run(opened.run.id, self._context)

    @api_call
    def rerun_each(
        self,
        each: Mapping[str, Sequence[object]],
        *,
        parallel: int | None = None,
        detach: bool = False,
        to: Folder = None,
        wait_for_capacity: bool = False,
        **changes: Unpack[RerunWanted],
    ) -> RunStatuses:
        """As `Stack.sweep`, of the job that `rerun` would submit."""
        from gpuladder.runs.sweeps import sweep

        context, job, resolved = self._again(changes)
        return sweep(
            context,
            job,
            texts_of(each),
            parallel=parallel,
            detach=detach,
            to=as_path(to),
            wait_for_capacity=wait_for_capacity,
            resolved=resolved,
        )

    @api_call
    def plan_rerun(self, **changes: Unpack[RerunWanted]) -> Plan:
        """Makes the checks of `rerun`, and rents nothing."""
        from gpuladder.runs.submit import plan_run

        context, _, job = self._again(changes)
        return plan_run(context, job)

    def _again(self, changes: RerunWanted) -> "tuple[Context, Job, ResolvedJob]":
        from gpuladder.runs.history.repeating import job_again

        wanted: Any = dict(changes)
        name, command, ask = (wanted.pop(key, None) for key in ("name", "command", "ask_secret"))
        job, resolved = job_again(
            context := self._context(),
            self._ref,
            lambda its_name, its_command: job_from(name or its_name, command or its_command, None, wanted),
            ask,
        )
        return context.for_worker(resolved.name.stack), job, resolved

    @api_call
    def status(self) -> RunStatus:
        """How it stands. It works after the machine has gone."""
        return _status(self._context(), self._ref)

    @api_call
    def wait(self, *, to: Folder = None, pull: bool = True) -> RunStatus:
        """Follows it to its end, recovering it if need be, and pulls its results to `to` or to results/NAME.

        The log comes as LogText events. A command that has failed is no error: see the result's `state`."""
        return _wait(self._context(), self._ref, as_path(to), pull)

    @api_call
    def logs(self, *, follow: bool = False, node: int | None = None) -> RunStatus:
        """Emits the log from its beginning, as LogText events. With `follow`, it goes on until the attempt ends.

        With `node`, it has only the lines of that node, without its name before them."""
        from gpuladder.runs.waiting import logs

        with _opened(self._context(), self._ref, to_read=True) as opened:
            return logs(opened, follow, node)

    @api_call
    def cancel(self) -> RunStatus:
        """Ends the command and all its processes. What it has written so far is saved."""
        return _cancel(self._context(), self._ref)

    @api_call
    def pull(self, *paths: str, to: Folder = None) -> Pulled:
        """Fetches and verifies the outputs, or these paths. A finished run's machine is then released."""
        return _pull(self._context(), self._ref, paths, as_path(to))


class Family:
    """A name's stack and those of its sweep, or with no name all of the user's own.

    Each method acts on all, and raises at the end if it failed on any."""

    def __init__(self, name: StackName | None, context: Callable[[], Context]) -> None:
        self._name, self._context = name, context

    def __repr__(self) -> str:
        return f"Family({self._name and self._name.stack!r})"

    @api_call
    def status(self) -> RunStatuses:
        return self._statuses(_status, _AT_ONCE)

    @api_call
    def wait(self, *, to: Folder = None, pull: bool = True) -> RunStatuses:
        """Each member's results go to a folder of its name, below `to` or results/."""
        self._finish_its_sweep(as_path(to), cancels=False)
        return self._statuses(lambda worker, member: _wait(worker, member, _below(to, member), pull), _AT_ONCE * 8)

    @api_call
    def cancel(self) -> RunStatuses:
        self._finish_its_sweep(None, cancels=True)
        return self._statuses(_cancel, _AT_ONCE)

    @api_call
    def pull(self, *paths: str, to: Folder = None) -> AllPulled:
        from gpuladder.runs.family import for_each_member, members_of, unless_any_failed

        members = members_of(context := self._context(), self._name, with_runs=True)
        results = for_each_member(
            context, members, lambda worker, it: _pull(worker, it, paths, _below(to, it)), _AT_ONCE
        )
        return unless_any_failed(
            AllPulled(pulls=tuple(it for it in results.values() if isinstance(it, Pulled))), results
        )

    @api_call
    def terminate(
        self, *, skip_guard: bool = False, ignore_lock: bool = False, confirm: Callable[[str], bool] | None = None
    ) -> MachineStates:
        """`confirm`, if given, is asked once for all."""
        from gpuladder.machines.consent import require_consent
        from gpuladder.machines.ending import terminate
        from gpuladder.runs.family import members_of

        if members := members_of(self._context(), self._name, with_runs=False):
            require_consent(
                confirm, f"Delete {', '.join(it.machine for it in members)}, and everything on their disks?"
            )
        return self._states(members, lambda worker, it: terminate(worker, it, skip_guard, ignore_lock))

    @api_call
    def stop(self) -> MachineStates:
        """Those that have a machine."""
        from gpuladder.machines.ending import stop
        from gpuladder.runs.family import members_with_machines

        return self._states(members_with_machines(self._context(), self._name), stop)

    @api_call
    def extend(
        self, days: float | None = None, *, ttl_days: float | None = None, ttl: str | None = None
    ) -> MachineStates:
        """Those that have a machine."""
        from gpuladder.machines.lifecycle import extend, whole_life
        from gpuladder.runs.family import members_with_machines

        life = whole_life(ttl_days, ttl)

        def one(worker: Context, member: StackName) -> MachineState:
            machine = extend(worker, member, days, life)
            return MachineState(
                name=machine.name, state="running" if machine.ssh else "stopped", expires_at=machine.expires_at
            )

        return self._states(members_with_machines(self._context(), self._name), one)

    def _finish_its_sweep(self, to: Path | None, *, cancels: bool) -> None:
        """Waits for the sweep of this name, or cancels it, since some of its members may have no run yet."""
        from gpuladder.runs.make.finding import unfinished_sweep

        if self._name and (found := unfinished_sweep(context := self._context(), self._name.stack)):
            from gpuladder.runs.sweeps import finish_sweep

            journal, jobs = found
            finish_sweep(context, journal, to, cancelled=jobs if cancels else ())

    def _states(self, members: list[StackName], act: Callable[[Context, StackName], MachineState]) -> MachineStates:
        from gpuladder.runs.family import for_each_member, unless_any_failed

        results = for_each_member(self._context(), members, act, _AT_ONCE)
        ended = tuple(it for it in results.values() if isinstance(it, MachineState))
        return unless_any_failed(MachineStates(machines=ended), results)

    def _statuses(self, act: Callable[[Context, StackName], RunStatus], at_once: int) -> RunStatuses:
        from gpuladder.runs.family import for_each_member, members_of, statuses

        members = members_of(context := self._context(), self._name, with_runs=True)
        return statuses(for_each_member(context, members, act, at_once))


@contextmanager
def _opened(context: Context, ref: str | StackName, *, to_read: bool = False) -> Iterator["OpenRun"]:
    from gpuladder.runs.finding import require_run
    from gpuladder.runs.open_run import OpenRun

    with OpenRun(context, require_run(context, ref)) as opened:
        if to_read:
            context.costs.spare_pulumi()
        else:
            opened.require_own()
        yield opened


def _status(context: Context, ref: str | StackName) -> RunStatus:
    from gpuladder.runs.status import status

    with _opened(context, ref, to_read=True) as opened:
        return status(opened)


def _wait(context: Context, ref: str | StackName, to: Path | None, pull: bool) -> RunStatus:
    from gpuladder.runs.waiting import wait

    with _opened(context, ref) as opened:
        status, run = wait(opened, to, pull=pull), opened.run
    if not (run.is_replaced and run.make and (journal := Journal(run.project, run.make.id)).is_unfinished):
        return status
    from gpuladder.runs.sweeps import finish_sweep

    finish_sweep(context, journal, None)
    with _opened(context, context.project.stack_named(run.name)) as opened:
        return wait(opened, to, pull=pull)


def _cancel(context: Context, ref: str | StackName) -> RunStatus:
    from gpuladder.runs.waiting import cancel

    with _opened(context, ref) as opened:
        return cancel(opened)


def _pull(context: Context, ref: str | StackName, paths: Sequence[str], to: Path | None) -> Pulled:
    from gpuladder.runs.kept_outputs import pull_wherever_kept

    context.costs.spare_pulumi()
    return pull_wherever_kept(context, ref, paths, to)


def ref_to(project: ProjectFolder, id_or_name: str | int) -> str | StackName:
    """A job's name may have underscores, which its runs' names do not."""
    text = str(id_or_name).strip().lower()
    return text if begins_a_run_id(text) else project.stack_named(text.replace("_", "-"))


def as_path(folder: Folder) -> Path | None:
    return None if folder is None else Path(folder)


def _below(folder: Folder, member: StackName) -> Path | None:
    return None if folder is None else Path(folder, member.stack)


def submit_job(context: Context, job: Job, wait_for_capacity: bool, *, will_follow: bool = False) -> "OpenRun":
    from gpuladder.runs.early_login import EarlyLogin

    with EarlyLogin(context, context.project.stack_named(job.name).stack) as early:
        from gpuladder.runs.resolving import resolve
        from gpuladder.runs.submit import submit

        return submit(
            context, resolve(context, job), wait_for_capacity=wait_for_capacity, early=early, will_follow=will_follow
        )
