"""What the commands share that start a run, or follow one to its end."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import typer

import gpuladder
from gpuladder.cli.app import open_project, output
from gpuladder.cli.command_group import SHARED_FLAGS
from gpuladder.cli.failures import RunsFailed
from gpuladder.core.errors import GpuladderError
from gpuladder.core.names import short_name

if TYPE_CHECKING:
    from gpuladder import Project, Run, RunStatus, RunStatuses
    from gpuladder.cli.output import Output


def status_after_the_start(started: "Run") -> "RunStatus":
    """A script that saw `run --detach` fail would take the run for not started. The status says if it is stale."""
    try:
        return started.status()
    except GpuladderError as error:
        if isinstance(error.result, gpuladder.RunStatus):
            return error.result
        raise


def _table(as_json: bool) -> "Output":
    from gpuladder.cli.run_table import RunTable

    return RunTable(as_json, SHARED_FLAGS.verbose)


def follow_runs(
    call: Callable[["Project"], "RunStatus | RunStatuses"],
    stack: str | Callable[[], str],
    as_json: bool,
    *,
    many: bool,
    to_the_end: bool = True,
    may_create: bool = False,
) -> None:
    """`stack` is a function where the name is known only once the call has begun."""
    out = _table(as_json) if many else output(as_json, follows_a_log=to_the_end)

    def which() -> str:
        return short_name(stack if isinstance(stack, str) else stack()) + (" --all" if many else "")

    def checked() -> "RunStatus | RunStatuses":
        result = call(open_project(out, may_create=may_create))
        runs = result.runs if isinstance(result, gpuladder.RunStatuses) else (result,)
        if to_the_end and (failed := [run for run in runs if run.exit_status]):
            message = ", ".join(f"{run.name} is {run.state}" for run in failed)
            raise RunsFailed(message, failed[0].exit_status).with_result(result)
        return result

    try:
        out.show(checked)
    except KeyboardInterrupt as interrupt:
        from gpuladder.core.reaper_only import EndedOnInterrupt

        if isinstance(interrupt, EndedOnInterrupt):
            raise
        more = " The same command starts the members that are left." if many else ""
        typer.echo(
            f"\nDetached. Whatever has started goes on: `gpuladder wait {which()}` follows it again, and "
            f"`gpuladder cancel {which()}` ends it.{more}",
            err=True,
        )
        raise
    if not to_the_end and not as_json:
        out.tell(
            f"`gpuladder wait {which()}` follows it and pulls the results, and `gpuladder cancel {which()}` ends it."
        )
