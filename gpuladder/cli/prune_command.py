"""The command that frees the stores."""

from typing import Annotated

import typer

from gpuladder.cli.app import DryRun, Json, Yes, on_project, output


def prune(
    older_than: Annotated[
        str | None, typer.Option(metavar="30d", help="How long ago a run must have ended, or a date.")
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Delete your old runs from the stores, after asking."""
    from gpuladder.cli.output import asking_unless

    confirm = asking_unless(yes)
    on_project(lambda it: it.prune(older_than=older_than, dry_run=dry_run, confirm=confirm), output(as_json))
