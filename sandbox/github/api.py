"""The part of GitHub's REST API that deploy keys need."""

from collections.abc import Callable

import asyncssh
from aiohttp import web

from sandbox.calls import Call, Reply, read_body
from sandbox.credentials import GITHUB_TOKEN
from sandbox.github.deploy_keys import DeployKeys
from sandbox.github.repository import FULL_NAME
from sandbox.site import Site

_NOT_FOUND = Reply(404, {"message": "Not Found", "status": "404"})


class GithubApi:
    def __init__(self, site: Site, deploy_keys: DeployKeys) -> None:
        self._site = site
        self._deploy_keys = deploy_keys

    def routes(self) -> list[web.RouteDef]:
        repository = "/repos/{owner}/{repository}"
        return [
            self._route("GET", "/meta", "meta.get", self._meta),
            self._route("GET", repository, "repos.get", self._repository),
            self._route("GET", f"{repository}/keys", "keys.list", self._list_keys),
            self._route("POST", f"{repository}/keys", "keys.create", self._create_key),
            self._route("DELETE", f"{repository}/keys/{{id}}", "keys.delete", self._delete_key),
        ]

    def _route(self, method: str, path: str, operation: str, handle: Callable[[Call], Reply]) -> web.RouteDef:
        async def serve(request: web.Request) -> web.Response:
            self._site.calls.append(call := Call.of(request, "github", operation, await read_body(request)))
            return call.answer(self._refusal(request, operation) or handle(call))

        return web.route(method, f"/github{path}", serve)

    def _refusal(self, request: web.Request, operation: str) -> Reply | None:
        token = request.headers.get("Authorization", "").partition(" ")[2]
        if token and token != GITHUB_TOKEN:
            return Reply(401, {"message": "Bad credentials", "status": "401"})
        if operation == "meta.get":
            return None
        # A private repository is not found, rather than forbidden.
        visible = token or (self._site.scenario.git.public and operation == "repos.get")
        named = "{owner}/{repository}".format_map(request.match_info)
        return None if visible and named == FULL_NAME else _NOT_FOUND

    def _meta(self, _: Call) -> Reply:
        return Reply(200, {"ssh_keys": [self._deploy_keys.sshd.public_host_key]})

    def _repository(self, _: Call) -> Reply:
        repository = {
            "id": 1,
            "name": FULL_NAME.partition("/")[2],
            "full_name": FULL_NAME,
            "private": not self._site.scenario.git.public,
            "default_branch": "main",
            "clone_url": f"{self._site.url}/git/{FULL_NAME}.git",
            "ssh_url": self._deploy_keys.ssh_url,
            "permissions": {"admin": True, "push": True, "pull": True},
        }
        return Reply(200, repository)

    def _list_keys(self, _: Call) -> Reply:
        return Reply(200, self._deploy_keys.keys)

    def _create_key(self, call: Call) -> Reply:
        body = call.body if isinstance(call.body, dict) else {}
        try:
            key = asyncssh.import_public_key(str(body.get("key")))
        except ValueError:
            return _invalid_key("key is invalid. You must supply a key in OpenSSH public key format")
        if self._deploy_keys.find(key):
            return _invalid_key("key is already in use")
        return Reply(201, self._deploy_keys.add(key, body.get("title", ""), read_only=bool(body.get("read_only"))))

    def _delete_key(self, call: Call) -> Reply:
        for key in self._deploy_keys.keys:
            if call.path.endswith(f"/{key['id']}"):
                self._deploy_keys.keys.remove(key)
                return Reply(204)
        return _NOT_FOUND


def _invalid_key(message: str) -> Reply:
    error = {"resource": "PublicKey", "code": "custom", "field": "key", "message": message}
    return Reply(422, {"message": "Validation Failed", "errors": [error], "status": "422"})
