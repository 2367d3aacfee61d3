"""The commands for past runs."""

from typing import Annotated

import typer

from gpuladder.cli.app import Issue, Json, Name, Suffix, on_project, open_project, output, run_name
from gpuladder.cli.prune_command import prune
from gpuladder.cli.rerun_command import rerun
from gpuladder.core.errors import SettingsError


def add_to(app: typer.Typer) -> None:
    app.command()(history)
    app.command()(show)
    app.command()(diff)
    app.command()(rerun)
    app.command()(prune)


def history(
    name: Name = None,
    issue: Issue = None,
    sort: Annotated[
        str | None, typer.Option(metavar="METRIC", help="Lowest first; --sort=-METRIC is highest first.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="7d", help="90m, 12h, 7d or a date.")] = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="TEST", help="Such as LR=0.1, 'loss<0.5' or state=failed.")
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, with every column.")] = False,
    as_json: Json = False,
) -> None:
    """List runs with their metrics, and the variables that differ."""
    from gpuladder.cli.history_views import print_csv

    if as_csv and as_json:
        raise SettingsError("Give --csv or --json, not both.")
    stack = run_name(name, issue, None) if name or issue else None
    if as_csv:
        project = open_project(output())
        print_csv(project.history(stack, sort=sort, since=since, where=where or ()))
    else:
        on_project(lambda it: it.history(stack, sort=sort, since=since, where=where or ()), output(as_json))


def show(name: Name = None, issue: Issue = None, suffix: Suffix = None, as_json: Json = False) -> None:
    """Show a run's record, its curves and what it cost. With no NAME, your newest."""
    which = run_name(name, issue, suffix) if name or issue or suffix else None
    on_project(lambda project: project.find_run(which).show(), output(as_json))


def diff(
    first: Annotated[str, typer.Argument(metavar="RUN", hidden=True)],
    second: Annotated[str, typer.Argument(metavar="RUN", hidden=True)],
    as_json: Json = False,
) -> None:
    """Show how two runs differ, from code to metrics."""
    one, other = (run_name(it, None, None) for it in (first, second))
    on_project(lambda project: project.find_run(one).diff(other), output(as_json))
