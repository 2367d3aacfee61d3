"""Stack: one machine, from renting it to deleting it.

Each method imports what it needs when it is called, so that only those that run Pulumi load it."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Unpack

from gpuladder.api.calls import OnEvent, api_call
from gpuladder.api.run import Family, Folder, Run, as_path, submit_job
from gpuladder.api.wanted import RunWanted, Wanted, changes_for, job_from, texts_of
from gpuladder.core.machine_info import MachineInfo
from gpuladder.core.names import StackName
from gpuladder.core.reports import (
    DoctorReport,
    MachineChecks,
    MachineState,
    OfferListing,
    Plan,
    PulledBranch,
    Pushed,
    RunStatuses,
    Synced,
)
from gpuladder.engine.project import ProjectFolder
from gpuladder.local.caller import caller_here
from gpuladder.machines.context import Context
from gpuladder.remote.host import Host
from gpuladder.runs.context import new_context


class Stack:
    """Get one from `Project.stack`. It keeps no state, so every call reads the stack afresh.

    A method that returns has done what was asked. Otherwise it raises a GpuladderError."""

    def __init__(self, project: ProjectFolder, name: StackName, on_event: OnEvent | None = None) -> None:
        self._project, self._name, self._on_event = project, name, on_event

    def __repr__(self) -> str:
        return f"Stack({self.name!r})"

    @property
    def name(self) -> str:
        """As Pulumi knows it, such as issue-156."""
        return self._name.stack

    @api_call
    def provision(
        self,
        *,
        wait_for_capacity: bool = False,
        bootstrap: bool = True,
        adopt: str | None = None,
        code: Folder = None,
        **wanted: Unpack[Wanted],
    ) -> MachineInfo:
        """Rents a machine if the stack has none, and makes it ready. `wanted` is saved as the stack's settings.

        `adopt` is the id of a machine whose state was lost, to take back in place of renting. `code` is a git
        checkout, whose commit the machine gets if the settings name no repository."""
        from gpuladder.machines.lifecycle import provision

        changes = self._with_code(changes_for(wanted, bootstrap), code if bootstrap else None)
        return provision(self._context(), self._name, changes, wait_for_capacity, adopt)

    @api_call
    def plan(self, *, bootstrap: bool = True, code: Folder = None, **wanted: Unpack[Wanted]) -> Plan:
        """Makes the checks that `provision` would, and returns the rungs with their prices. It changes nothing."""
        from gpuladder.machines.planning import plan_provision

        return plan_provision(self._context(), self._name, self._with_code(changes_for(wanted, bootstrap), code))

    @api_call
    def offers(self, *, refresh: bool = False, **wanted: Unpack[Wanted]) -> OfferListing:
        """As `Project.offers`, with this stack's settings."""
        from gpuladder.machines.offers import list_offers

        return list_offers(self._context(), self.name, changes_for(wanted), refresh)

    @api_call
    def run(
        self,
        command: str | Sequence[str],
        *,
        code: Folder = None,
        wait_for_capacity: bool = False,
        **wanted: Unpack[RunWanted],
    ) -> Run:
        """As `Project.submit`, for the job of this name that the arguments describe.

        The command is a shell line, or a list of words that are passed as they are. `code` is a folder in a git
        checkout, by default the current one. The run gets that checkout as it is on the disk, unless `ref` is given,
        and starts in that folder, to which `outputs` and `checkpoints` are relative."""
        with submit_job(self._context(), job_from(self.name, command, code, wanted), wait_for_capacity) as opened:
            return Run(opened.run.id, self._context)

    @api_call
    def plan_run(self, command: str | Sequence[str], *, code: Folder = None, **wanted: Unpack[RunWanted]) -> Plan:
        """As `plan`, with the checks that a run adds."""
        from gpuladder.runs.resolving import resolve
        from gpuladder.runs.submit import plan_run

        return plan_run(context := self._context(), resolve(context, job_from(self.name, command, code, wanted)))

    @api_call
    def sweep(
        self,
        command: str | Sequence[str],
        each: Mapping[str, Sequence[object]],
        *,
        code: Folder = None,
        parallel: int | None = None,
        detach: bool = False,
        to: Folder = None,
        wait_for_capacity: bool = False,
        **wanted: Unpack[RunWanted],
    ) -> RunStatuses:
        """Runs the command once for each combination of values, as the runs NAME-1, NAME-2 and so on.

        They share at most `parallel` machines. It waits for them all, unless `detach`. A member that has succeeded
        is run again only if something that went into it has changed."""
        from gpuladder.runs.sweeps import sweep

        return sweep(
            self._context(),
            job_from(self.name, command, code, wanted),
            texts_of(each),
            parallel=parallel,
            detach=detach,
            to=as_path(to),
            wait_for_capacity=wait_for_capacity,
        )

    @property
    def last_run(self) -> Run:
        return Run(self._name, self._context)

    @property
    def family(self) -> Family:
        return Family(self._name, self._context)

    @api_call
    def bootstrap(self) -> MachineInfo:
        """Runs every bootstrap step again. Work in the checkout is kept."""
        from gpuladder.machines.lifecycle import bootstrap

        return bootstrap(self._context(), self._name)

    @api_call
    def connect(self, *, node: int | None = None) -> Host:
        """Logs in, for running commands and moving files. Use the result in a `with` block.

        Of a group it reaches the head, or that `node`. So do `ssh` and `ssh_command`."""
        from gpuladder.machines.access import connect

        return connect(self._context(), self._name, node)

    @api_call
    def sync(self, code: Folder = None, *, force: bool = False) -> Synced:
        """Makes the machine's code equal to a checkout, which unless given is the current folder's.

        It raises GuardError, with nothing changed, rather than overwrite an edit made there, unless `force`."""
        from gpuladder.machines.access import sync

        return sync(self._context(), self._name, Path(code or "."), force)

    @api_call
    def push(self, source: str | PathLike[str], path: str | None = None, *, force: bool = False) -> Pushed:
        """Puts an input on the machine: a local file or folder, or an address as for a run's `inputs`.

        It raises MachineError, with nothing changed, rather than overwrite another file there, unless `force`."""
        from gpuladder.runs.inputs.pushing import push

        return push(self._context(), self._name, os.fspath(source), path, force=force)

    @api_call
    def pull_branch(self, branch: str, *, code: Folder = None, to: Folder = None) -> PulledBranch:
        """Brings the commits and edits that were made on the machine into a checkout, as a new branch.

        It works after the machine has gone. The checkout is the current folder's unless given. Files that git ignores
        go to `to`."""
        from gpuladder.machines.saved_work import pull_branch

        return pull_branch(self._context(), self._name, branch, Path(code or "."), as_path(to))

    @api_call
    def ssh(self, *command: str, forwards: Sequence[str] = (), terminal: bool = False, node: int | None = None) -> int:
        """Runs a shell or a command there on this process's own input and output, and returns its exit status."""
        from gpuladder.machines.access import ssh

        return ssh(self._context(), self._name, command, forwards, terminal, node)

    @api_call
    def ssh_command(self, *command: str, node: int | None = None) -> list[str]:
        """The arguments of an `ssh` that opens a shell there, or runs the command. One word is a shell line."""
        from gpuladder.machines.access import ssh_command

        return ssh_command(self._context(), self._name, command, node)

    @api_call
    def stop(self) -> MachineState:
        """Stops paying for the GPUs, and keeps the disk."""
        from gpuladder.machines.ending import stop

        return stop(self._context(), self._name)

    @api_call
    def resume(self) -> MachineInfo:
        """Starts a stopped machine, and makes it ready again. It never rents another."""
        from gpuladder.machines.lifecycle import resume

        return resume(self._context(), self._name)

    @api_call
    def extend(
        self, days: float | None = None, *, ttl_days: float | None = None, ttl: str | None = None
    ) -> MachineInfo:
        """Adds `days` to the expiry, or sets the whole life since the claim. With neither, it adds one day."""
        from gpuladder.machines.lifecycle import extend, whole_life

        return extend(self._context(), self._name, days, whole_life(ttl_days, ttl))

    @api_call
    def terminate(
        self, *, skip_guard: bool = False, ignore_lock: bool = False, confirm: Callable[[str], bool] | None = None
    ) -> MachineState:
        """Runs the guard, and then deletes the machine with its disk. `confirm`, if given, is asked first."""
        from gpuladder.machines.ending import terminate

        return terminate(self._context(), self._name, skip_guard, ignore_lock, confirm)

    @api_call
    def refresh(self) -> MachineState:
        """Brings the stack's state and outputs up to date with its cloud."""
        from gpuladder.machines.lifecycle import refresh

        return refresh(self._context(), self._name)

    @api_call
    def health(self) -> MachineChecks:
        """Checks SSH, the GPUs, the disk, the .env and the watchdog."""
        from gpuladder.machines.health import health

        return health(self._context(), self._name)

    @api_call
    def keys(self, *, push: bool = False) -> MachineChecks:
        """Checks that the machine's .env matches the project's. With `push`, it is sent first."""
        from gpuladder.machines.keys import keys

        return keys(self._context(), self._name, push)

    @api_call
    def doctor(self, *, code: Folder = None) -> DoctorReport:
        """As `Project.doctor`, with this stack's settings."""
        from gpuladder.machines.doctor import doctor
        from gpuladder.runs.resolving import settings_of_a_run

        return doctor(
            self._context(),
            self._name,
            None if code is None else partial(settings_of_a_run, self._project, self.name, Path(code)),
        )

    def _with_code(self, changes: dict[str, str | None], code: Folder) -> dict[str, str | None]:
        if code is None:
            return changes
        from gpuladder.machines.code_folder import with_code_for_provision

        return with_code_for_provision(self._context(), self._name, changes, Path(code))

    def _context(self) -> Context:
        return new_context(self._project, caller_here(self._on_event).about(self.name))
