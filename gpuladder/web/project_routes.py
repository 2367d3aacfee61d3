"""What the page asks about jobs, machines and cost, and what it does to machines."""

from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

from starlette.requests import Request
from starlette.routing import Route

from gpuladder.api.project import Project
from gpuladder.api.stack import Stack
from gpuladder.core.errors import NoJobFileError, SettingsError
from gpuladder.core.make_report import JobStatus
from gpuladder.core.run_record import LIVE_STATES
from gpuladder.web.answers import route, whole_number

_MOST_MEMBERS = 200


def project_routes(project: Path, code: Path) -> list[Route]:
    """The actions are the commands' own calls. The page has no way to skip a guard or to ignore a lock."""
    return [
        route("/jobs", project, partial(_jobs, code)),
        route("/machines", project, lambda _, it: it.list()),
        route("/cost/{by}", project, _cost),
        route("/machines/{name}/extend", project, _extend, "POST"),
        route("/machines/{name}/stop", project, lambda request, it: _stack(request, it).stop(), "POST"),
        route("/machines/{name}/terminate", project, lambda request, it: _stack(request, it).terminate(), "POST"),
    ]


def _stack(request: Request, project: Project) -> Stack:
    return project.stack(request.path_params["name"])


def _extend(request: Request, project: Project) -> object:
    if not (hours := whole_number(request, "hours")):
        raise SettingsError("Say how many hours to add: 1 or more.")
    return {"expiresAt": _stack(request, project).extend(hours / 24).expires_at}


def _cost(request: Request, project: Project) -> object:
    return project.cost(since=request.query_params.get("since") or None, by=request.path_params["by"])


def _jobs(code: Path, _: Request, project: Project) -> object:
    try:
        report = project.make(code=code, dry_run=True)
    except NoJobFileError:
        return {"folder": str(code), "jobs": []}
    members = defaultdict[str, list[JobStatus]](list)
    for member in report.jobs:
        members[member.name.partition("/")[0]].append(member)
    jobs = [_job(name, needs, members[name]) for name, needs in report.needs.items()]
    return {"folder": str(code), "jobs": jobs, "maxCost": report.max_cost, "estimatedCost": report.estimated_cost}


def _job(name: str, needs: tuple[str, ...], members: list[JobStatus]) -> dict[str, object]:
    """Of a large sweep, the members that are not up to date are listed first."""
    listed = sorted(members, key=lambda it: _standing(it) == "up to date")[:_MOST_MEMBERS]
    return {
        "name": name,
        "needs": needs,
        "counts": Counter(map(_standing, members)),
        "members": [it.model_dump(mode="json", by_alias=True) | {"standing": _standing(it)} for it in listed],
    }


def _standing(member: JobStatus) -> str:
    if member.state in LIVE_STATES:
        return "running"
    return {"run": "stale", "reuse": "up to date", "blocked": "blocked"}[member.action]
