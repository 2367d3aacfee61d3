"""The `pull` command."""

from pathlib import Path
from typing import Annotated

import typer

from gpuladder.cli.app import All, Issue, Json, Name, Suffix, on_project, on_runs, on_stack, output, run_name
from gpuladder.core.errors import SettingsError

To = Annotated[Path | None, typer.Option("--to", metavar="DIR", help="Pull there, and not to results/STACK.")]


def pull(
    name: Name = None,
    paths: Annotated[list[str] | None, typer.Argument(metavar="PATH", hidden=True)] = None,
    issue: Issue = None,
    suffix: Suffix = None,
    to: To = None,
    branch: Annotated[
        str | None, typer.Option("--branch", metavar="BRANCH", help="Fetch the commits and edits, as a new branch.")
    ] = None,
    code: Annotated[bool, typer.Option("--code", help="Fetch the source that the run got.")] = False,
    whole_family: All = False,
    as_json: Json = False,
) -> None:
    """Fetch and verify a run's results, and release its machine. With PATHs, fetch those instead.

    NAME may be a run's id."""
    name, wanted = (None, [name, *(paths or [])]) if name and issue else (name, paths or [])
    if code:
        if wanted or whole_family or branch is not None:
            raise SettingsError("--code fetches one run's source. Give it no PATH, and not --all or --branch.")
        which = run_name(name, issue, suffix)
        on_project(lambda project: project.find_run(which).pull_code(to=to), output(as_json))
        return
    if branch is not None:
        if wanted or whole_family:
            raise SettingsError("--branch fetches one machine's commits and edits. Give it no PATH, and not --all.")
        on_stack(lambda it: it.pull_branch(branch, to=to), (name, issue, suffix), as_json, may_create=True)
        return
    on_runs(lambda it: it.pull(*wanted, to=to), (name, issue, suffix), whole_family, as_json)
