"""What the page asks about runs."""

from functools import partial
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.routing import Route

from gpuladder.api.project import Project
from gpuladder.api.run import Run
from gpuladder.core.errors import SettingsError
from gpuladder.core.history import PastRun
from gpuladder.web.answers import Answer, route, whole_number
from gpuladder.web.followers import Followers
from gpuladder.web.masking import masked_details, masked_diff, masked_run
from gpuladder.web.run_list import RunList
from gpuladder.web.run_table import PAGE_ROWS, columns_of, differing_variables, latest_of_each

# None of these can hold a script. SVG can, so it is shown as text.
_IMAGES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".gif": "image/gif", ".webp": "image/webp"}
_MOST_SWEEPS, _MOST_OUTPUTS, _MOST_PATCH_CHARACTERS = 12, 500, 500_000


def run_routes(project: Path, runs: RunList, followers: Followers) -> list[Route]:
    return [
        route("/runs", project, partial(_table, runs)),
        route("/sweeps/{name}", project, partial(_sweep, runs)),
        route("/runs/{run}", project, partial(_curves, followers)),
        route("/runs/{run}/details", project, lambda request, it: masked_details(_run(request, it).show())),
        route("/runs/{run}/diff/{other}", project, _diff),
        route("/runs/{run}/log", project, partial(_log, followers)),
        route("/runs/{run}/log/search", project, _search),
        route("/runs/{run}/outputs", project, _outputs),
        route("/runs/{run}/outputs/preview", project, _preview),
        route("/runs/{run}/outputs/content", project, _content),
        route("/runs/{run}/cancel", project, lambda request, it: _run(request, it).cancel(), "POST"),
    ]


def _run(request: Request, project: Project) -> Run:
    return project.find_run(request.path_params["run"])


def _summary(run: PastRun) -> dict[str, object]:
    """Without the curves that a followed run has."""
    return run.model_dump(mode="json", by_alias=True, include={*PastRun.model_fields, "detail"})


def _table(runs: RunList, request: Request, _: Project) -> Answer:
    table, error = runs.latest()
    if table is None:
        return Answer(None, error)
    query, state, sort = (request.query_params.get(name, "") for name in ("q", "state", "sort"))
    selection = table.select(query, state, sort)
    pages = max(1, -(-len(selection.runs) // PAGE_ROWS))
    page = min(whole_number(request, "page") or 1, pages)
    shown, problems = runs.with_news(list(selection.runs[(page - 1) * PAGE_ROWS : page * PAGE_ROWS]))
    data = {
        "rows": [run.row() for run in shown],
        "columns": columns_of(shown, selection.variables, sort),
        "matching": len(selection.runs),
        "total": len(table.runs),
        "page": page,
        "pages": pages,
        "states": table.states,
        "sweeps": [{"name": name, "runs": len(it)} for name, it in islice(table.sweeps.items(), _MOST_SWEEPS)],
    }
    return Answer(data, error, tuple(problems))


def _sweep(runs: RunList, request: Request, _: Project) -> Answer:
    table, error = runs.latest()
    if table is None:
        return Answer(None, error)
    every = table.sweeps.get(request.path_params["name"], [])
    latest = latest_of_each(every)
    shown, problems = runs.with_news(every if request.query_params.get("all") else latest)
    data = {
        "runs": [*map(_summary, shown)],
        "variables": differing_variables(shown),
        "earlier": len(every) - len(latest),
    }
    return Answer(data, error, tuple(problems))


def _curves(followers: Followers, request: Request, project: Project) -> Answer:
    """The curves are left out if the page has them already, which it says by their `stamp`."""
    run = _run(request, project)
    followed = followers.known(run_id := run.id)
    news = followed.news = followed.news or masked_run(run.files.curves())
    followers.follow(run_id)
    every_curve = chain(news.curves.items(), news.machine_curves.items())
    stamp = str(hash(tuple((name, *points) for name, points in every_curve)))
    curves = {"curves": news.curves, "machineCurves": news.machine_curves}
    data = _summary(news) | {"unread": news.unread, "isSettled": news.is_settled, "stamp": stamp}
    return Answer(data | ({} if request.query_params.get("stamp") == stamp else curves), followed.error)


def _diff(request: Request, project: Project) -> object:
    diff = masked_diff(_run(request, project).diff(request.path_params["other"]))
    shortened = diff.model_copy(update={"patch": diff.patch[:_MOST_PATCH_CHARACTERS]})
    return shortened.model_dump(mode="json", by_alias=True) | {"isWhole": shortened.patch == diff.patch}


def _log(followers: Followers, request: Request, project: Project) -> object:
    run = _run(request, project)
    followed, goes_on = followers.follow(run.id, with_log=True), whole_number(request, "after")
    window = run.files.log(
        whole_number(request, "at") if goes_on is None else goes_on,
        attempt=whole_number(request, "attempt"),
        whole_lines=goes_on is None,
        ask_results=goes_on is None or not followed.is_streaming_its_log,
        node=whole_number(request, "node"),
    )
    return window.model_dump(by_alias=True) | {"isStreaming": followed.is_streaming_its_log}


def _search(request: Request, project: Project) -> object:
    text, offset = request.query_params.get("q", ""), whole_number(request, "from") or 0
    attempt, node = whole_number(request, "attempt"), whole_number(request, "node")
    return _run(request, project).files.search_log(text, offset, attempt=attempt, node=node)


def _outputs(request: Request, project: Project) -> object:
    outputs, wanted = _run(request, project).files.outputs(), request.query_params.get("q", "").casefold()
    files = [file for file in outputs.files if wanted in file.path.casefold()]
    return {
        "files": [{"path": it.path, "size": it.size, "isImage": bool(_image(it.path))} for it in files[:_MOST_OUTPUTS]],
        "matching": len(files),
        "total": len(outputs.files),
        "bytes": sum(file.size for file in outputs.files),
        "note": outputs.note,
    }


def _preview(request: Request, project: Project) -> object:
    return _run(request, project).files.preview(_path(request))


def _content(request: Request, project: Project) -> StreamingResponse:
    """Always as an attachment, so that a browser never opens an output as a page of ours. An <img> still shows it."""
    pieces = _run(request, project).files.read(path := _path(request))
    # A store that fails is found out while an error can still be sent.
    first = next(pieces)
    disposition = f"attachment; filename*=UTF-8''{quote(PurePosixPath(path).name, safe='')}"
    kind = _image(path) or "application/octet-stream"
    return StreamingResponse(chain([first], pieces), media_type=kind, headers={"Content-Disposition": disposition})


def _path(request: Request) -> str:
    if not (path := request.query_params.get("path")):
        raise SettingsError("The address names no `path` of an output.")
    return path


def _image(path: str) -> str | None:
    return _IMAGES.get(PurePosixPath(path).suffix.lower())
