"""The commands for the timer."""

from typing import Annotated

import typer

from gpuladder.cli.app import Json, on_project, output

timer_app = typer.Typer(
    help="Have this computer run `reap` every few minutes.", no_args_is_help=True, rich_markup_mode=None
)


def add_to(app: typer.Typer) -> None:
    app.add_typer(timer_app, name="timer")


@timer_app.command()
def install(
    every: Annotated[int, typer.Option(metavar="MINUTES", help="How often.")] = 5,
    scheduler: Annotated[
        str | None, typer.Option(metavar="NAME", help="launchd, systemd or cron; unless told, the first that works.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Install it, so that lost runs recover and later jobs start."""
    on_project(lambda it: it.timer.install(every_minutes=every, scheduler=scheduler), output(as_json), may_create=True)


@timer_app.command()
def status(as_json: Json = False) -> None:
    """Say whether it is installed, and when it last worked."""
    on_project(lambda project: project.timer.status(), output(as_json))


@timer_app.command()
def remove(as_json: Json = False) -> None:
    """Remove it, with the credentials that it has saved."""
    on_project(lambda project: project.timer.remove(), output(as_json))
