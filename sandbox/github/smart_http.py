"""git over HTTP: `git http-backend` behind a token."""

import asyncio
import base64
import subprocess

from aiohttp import web

from sandbox.calls import Call, Reply
from sandbox.credentials import GITHUB_TOKEN
from sandbox.github.repository import FULL_NAME, git_environment
from sandbox.site import Site


class SmartHttp:
    def __init__(self, site: Site) -> None:
        self._site = site

    def routes(self) -> list[web.RouteDef]:
        return [web.route("*", "/git/{owner}/{repository}/{rest:.+}", self._serve)]

    async def _serve(self, request: web.Request) -> web.Response:
        names = request.match_info
        service = request.query.get("service", names["rest"])
        self._site.calls.append(call := Call.of(request, "github", service))
        scenario, password = self._site.scenario.git, _password(request)
        if password is None:
            allowed = scenario.public and service != "git-receive-pack"
        else:
            allowed = password == GITHUB_TOKEN and not scenario.reject_credentials
        if not allowed:
            challenge = {"WWW-Authenticate": 'Basic realm="GitHub"'}
            return call.answer(Reply(401, "Invalid username or token.\n", challenge))
        if f"{names['owner']}/{names['repository'].removesuffix('.git')}" != FULL_NAME:
            return call.answer(Reply(404, "Repository not found.\n"))
        response = await self._run_backend(request)
        call.finish(response.status)
        return response

    async def _run_backend(self, request: web.Request) -> web.Response:
        body = await request.read()
        env = git_environment(self._site) | {
            "GIT_PROJECT_ROOT": str(self._site.root / "git"),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "PATH_INFO": f"/{FULL_NAME}.git/{request.match_info['rest']}",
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
