"""git over HTTP: `git http-backend` behind a token."""

import asyncio
import base64
import subprocess

from aiohttp import web

from sandbox.calls import Call, Reply
from sandbox.github import lfs
from sandbox.github.deploy_keys import LFS_GRANT
from sandbox.github.repository import FULL_NAME, git_environment, is_public, location
from sandbox.machines.machine import MACHINE_GIT_AGENT
from sandbox.site import Site


class SmartHttp:
    def __init__(self, site: Site) -> None:
        self._site = site

    def routes(self) -> list[web.RouteDef]:
        return [web.route("*", "/git/{owner}/{repository}/{rest:.+}", self._serve)]

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        names = request.match_info
        name = f"{names['owner']}/{names['repository'].removesuffix('.git')}"
        service = request.query.get("service", names["rest"])
        self._site.calls.append(call := Call.of(request, "github", service))
        scenario, password = self._site.scenario.git, _password(request)
        on_machine, for_lfs = request.headers.get("User-Agent") == MACHINE_GIT_AGENT, service.startswith("info/lfs/")
        if password is None:
            allowed = is_public(self._site, name) and service != "git-receive-pack" and request.method != "PUT"
        elif scenario.reject_credentials or (scenario.reject_machines and on_machine):
            allowed = False
        else:
            allowed = password in self._site.github_tokens or (for_lfs and (name, password) == (FULL_NAME, LFS_GRANT))
        if not allowed:
            challenge = {"WWW-Authenticate": 'Basic realm="GitHub"'}
            return call.answer(Reply(401, "Invalid username or token.\n", challenge))
        if not location(self._site, name).is_dir():
            return call.answer(Reply(404, "Repository not found.\n"))
        if for_lfs:
            response = await lfs.serve(request, location(self._site, name), service.removeprefix("info/lfs/"))
        else:
            response = await self._run_backend(request, name)
        call.finish(response.status)
        return response

    async def _run_backend(self, request: web.Request, name: str) -> web.Response:
        body = await request.read()
        env = git_environment(self._site) | {
            "GIT_PROJECT_ROOT": str(self._site.root / "git"),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "PATH_INFO": f"/{name}.git/{request.match_info['rest']}",
            "REQUEST_METHOD": request.method,
            "QUERY_STRING": request.query_string,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "CONTENT_LENGTH": str(len(body)),
            "REMOTE_USER": "sandbox",
        }
        backend = await asyncio.to_thread(
            lambda: subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True, check=False)
        )
        head, _, payload = backend.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        status = int(headers.pop("Status", "200" if headers else "500").split()[0])
        return web.Response(status=status, headers=headers, body=payload)


def _password(request: web.Request) -> str | None:
    if "Authorization" not in request.headers:
        return None
    scheme, _, encoded = request.headers["Authorization"].partition(" ")
    try:
        return base64.b64decode(encoded).decode().partition(":")[2] if scheme.lower() == "basic" else ""
    except ValueError:
        return ""
