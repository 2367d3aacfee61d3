"""`gpuladder ui`."""

from pathlib import Path
from typing import Annotated

import typer

from gpuladder.cli.app import open_project, output


def ui(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="Unless told, 8417 or else any that is free.")
    ] = None,
) -> None:
    """Serve a page of runs, curves, logs, jobs, machines and cost."""
    from gpuladder.web.server import serve

    folder = open_project(output()).folder
    serve(folder, Path.cwd(), port, lambda address: print(f"Open {address}\nCtrl-C ends it.", flush=True))
