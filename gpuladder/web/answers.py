"""Each answer to the page has `data`, `error` and `warnings`, so that a failure is never taken for an empty list."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gpuladder.api.project import Project
from gpuladder.core.errors import GpuladderError, SettingsError
from gpuladder.core.events import Event, Warned


@dataclass(frozen=True)
class Answer:
    """For data that comes with a failure, such as the last that is known."""

    data: object
    error: str | None = None
    warnings: tuple[str, ...] = ()


Handler = Callable[[Request, Project], object]


def route(path: str, project: Path, handler: Handler, method: str = "GET") -> Route:
    """The handler runs in a thread, with a Project whose warnings go into the answer. It may return a Response."""

    def endpoint(request: Request) -> Response:
        warnings, status = list[str](), 200

        def on_event(event: Event) -> None:
            if isinstance(event, Warned):
                warnings.append(event.text)

        try:
            found = handler(request, Project.open(project, on_event=on_event))
        except GpuladderError as error:
            found, status = Answer(error.result, str(error)), 400 if isinstance(error, SettingsError) else 502
        if isinstance(found, Response):
            return found
        answer = found if isinstance(found, Answer) else Answer(found)
        body = {"data": answer.data, "error": answer.error, "warnings": [*dict.fromkeys((*answer.warnings, *warnings))]}
        return Response(json.dumps(body, default=as_json), status, media_type="application/json")

    return Route(path, endpoint, methods=[method])


def as_json(value: object) -> Any:
    return to_jsonable_python(value, by_alias=True, inf_nan_mode="null")


def whole_number(request: Request, name: str) -> int | None:
    if not (text := request.query_params.get(name)):
        return None
    if not (text.isascii() and text.isdigit() and len(text) <= 15):
        raise SettingsError(f"`{name}` in the address is {text[:80]!r}, and must be a whole number.")
    return int(text)
