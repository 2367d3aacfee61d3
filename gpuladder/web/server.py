"""Puts the page together, and serves it on loopback."""

import secrets
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from importlib.metadata import distribution
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from gpuladder.core.errors import SettingsError
from gpuladder.web.followers import Followers
from gpuladder.web.guard import Guard
from gpuladder.web.project_routes import project_routes
from gpuladder.web.run_list import RunList
from gpuladder.web.run_routes import run_routes

_LOOPBACK, _USUAL_PORT = "127.0.0.1", 8417
_STATIC = Path(__file__).parent / "static"
_VIEWS = ("/", "/runs/{run}", "/runs/{run}/{tab}", "/compare", "/sweeps/{name}", "/jobs", "/machines")


def serve(project: Path, code: Path, port: int | None, on_address: Callable[[str], object]) -> None:
    """Until it is interrupted. `code` is where the job file is looked for."""
    token = secrets.token_urlsafe(24)
    with (
        _listener(port) as listener,
        closing(Followers(project)) as followers,
        closing(RunList(project, followers)) as runs,
        suppress(KeyboardInterrupt),
    ):
        routes = [*run_routes(project, runs, followers), *project_routes(project, code)]
        # asyncio leaves this out for a socket that it is handed, and each answer would then wait 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = listener.getsockname()[1]
        config = uvicorn.Config(
            Guard(Starlette(routes=[Mount("/api", routes=routes), *_files()]), token, port),
            log_level="error",
            # An address may have the token in it.
            access_log=False,
            proxy_headers=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=2,
        )
        on_address(f"http://{_LOOPBACK}:{port}/?token={token}")
        uvicorn.Server(config).run([listener])


def _files() -> list[Route | Mount]:
    plotly = str(distribution("plotly").locate_file("plotly/package_data"))

    def page(_: Request) -> FileResponse:
        return FileResponse(_STATIC / "index.html")

    return [
        *(Route(view, page) for view in _VIEWS),
        Mount("/static", StaticFiles(directory=_STATIC)),
        Mount("/plotly", StaticFiles(directory=plotly)),
    ]


def _listener(port: int | None) -> socket.socket:
    if port is None:
        with suppress(OSError):
            return socket.create_server((_LOOPBACK, _USUAL_PORT))
    try:
        return socket.create_server((_LOOPBACK, port or 0))
    except OSError as error:
        raise SettingsError(f"The port {port} cannot be used: {error.strerror}. Choose another with --port.") from None
