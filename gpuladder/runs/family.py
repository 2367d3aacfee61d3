"""A name's family: its own stack, and the numbered ones that a sweep has made. One's failure never stops the others."""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from gpuladder.core.errors import GpuladderError, MachineError, combined_error, local_failure
from gpuladder.core.events import RunChanged
from gpuladder.core.names import StackName, bare_stack, parse_stack, without_spare_suffix
from gpuladder.core.records import Record
from gpuladder.core.reports import RunStatuses
from gpuladder.core.run_record import RunState
from gpuladder.core.run_status import RunStatus
from gpuladder.engine.state import StackState
from gpuladder.machines.context import Context
from gpuladder.machines.logins import lacks_machine
from gpuladder.machines.stores import results_access
from gpuladder.runs.finding import latest_run, runs_of
from gpuladder.store.workers import for_each

T = TypeVar("T")
R = TypeVar("R", bound=Record)


def members_of(context: Context, name: StackName | None, *, with_runs: bool) -> list[StackName]:
    if name is None:
        states = _own_states(context)
        guests = {run.name for state in states if with_runs for run in runs_of(context, state)}
        own = {state.name.stack: state.name for state in states if not with_runs}
        return list((own | {it: context.project.stack_named(it) for it in sorted(guests)}).values())
    backend, pattern = context.backend, re.compile(rf"{re.escape(name.stack)}(-[0-9]+)?")
    if with_runs:
        names = filter(pattern.fullmatch, {*map(bare_stack, backend.names()), *_names_of_runs(context, name)})
        found = [it for it in names if latest_run(context, it).run]
    else:
        found = [it for it in map(bare_stack, backend.names()) if pattern.fullmatch(without_spare_suffix(it))]
    if not found:
        raise MachineError(f"Neither {name.stack} nor any {name.stack}-N {'has a run' if with_runs else 'exists'}.")
    return sorted((parse_stack(stack, name.prefix) for stack in found), key=lambda it: (len(it.stack), it.stack))


def _names_of_runs(context: Context, name: StackName) -> list[str]:
    """A member that has taken another's machine has no stack."""
    names = context.stores.local.names()
    with suppress(GpuladderError):
        if url := (settings := context.project.settings(name.stack)).job.results:
            names += context.stores.results(results_access(context.project, settings, url)).names()
    return names


def members_with_machines(context: Context, name: StackName | None) -> list[StackName]:
    """One whose cloud cannot be asked is among them, and so is reported."""

    def has_one(member: StackName) -> bool:
        with suppress(GpuladderError):
            return not lacks_machine(context.backend.plain_state(context.backend.listed_as(member)), context.lanes)
        return True

    return list(filter(has_one, members_of(context, name, with_runs=False)))


def _own_states(context: Context) -> list[StackState]:
    """A teammate's stack may name its owner in a settings file that everybody has, so the team's default decides."""
    states, failures = context.backend.states()
    if failure := combined_error("\n".join(f"{stack}: {why}" for stack, why in failures.items()), failures.values()):
        raise failure
    me = context.project.owner(None)
    return [state for state in states if state.lease and state.lease.owner == me]


def for_each_member(
    context: Context, members: Sequence[StackName], act: Callable[[Context, StackName], T], at_once: int
) -> dict[StackName, T | GpuladderError]:
    results: dict[StackName, T | GpuladderError] = {}
    abandoned = threading.Event()

    def one(member: StackName) -> None:
        worker = context.for_worker(member.stack, abandoned)
        try:
            results[member] = act(worker, member)
        except (GpuladderError, OSError) as error:
            results[member] = failure = local_failure(error) if isinstance(error, OSError) else error
            worker.caller.reporter.emit(RunChanged(text="failed", status=_status_after(member, failure)))

    try:
        for_each(members, one, min(at_once, len(members)) or 1)
    finally:
        abandoned.set()
    return {member: results[member] for member in members}


def statuses(results: dict[StackName, RunStatus | GpuladderError]) -> RunStatuses:
    rows = (_status_after(member, it) if isinstance(it, GpuladderError) else it for member, it in results.items())
    return unless_any_failed(RunStatuses(runs=tuple(rows)), results)


def unless_any_failed(whole: R, results: Mapping[StackName, object]) -> R:
    errors = {member.stack: error for member, error in results.items() if isinstance(error, GpuladderError)}
    if failure := combined_error("\n".join(f"{stack}: {error}" for stack, error in errors.items()), errors.values()):
        raise failure.with_result(whole)
    return whole


def _status_after(member: StackName, error: GpuladderError) -> RunStatus:
    if isinstance(error.result, RunStatus):
        return error.result
    return RunStatus(
        name=member.machine, stack=member.stack, state=RunState.FAILED, detail=str(error).partition("\n")[0]
    )
