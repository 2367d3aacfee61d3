"""The part of GitHub's REST API that deploy keys need."""

from collections.abc import Callable

import asyncssh
from aiohttp import web

from sandbox.calls import Call, Reply, read_body
from sandbox.github.deploy_keys import DeployKeys
from sandbox.github.repository import FULL_NAME
from sandbox.site import Site

_Handler = Callable[[Call, str], Reply]

_NOT_FOUND = Reply(404, {"message": "Not Found", "status": "404"})


class GithubApi:
    def __init__(self, site: Site, deploy_keys: DeployKeys) -> None:
        self._site = site
        self._deploy_keys = deploy_keys

    def routes(self) -> list[web.RouteDef]:
        repository = "/repos/{owner}/{repository}"
        table: list[tuple[str, str, str, _Handler]] = [
            ("GET", "/meta", "meta.get", lambda call, _: self._meta()),
            ("GET", repository, "repos.get", lambda call, _: self._repository()),
            ("GET", f"{repository}/keys", "keys.list", lambda call, _: Reply(200, self._deploy_keys.keys)),
            ("POST", f"{repository}/keys", "keys.create", self._create_key),
            ("DELETE", f"{repository}/keys/{{id}}", "keys.delete", lambda call, _: self._delete_key(call)),
        ]
        # The second is where GitHub Enterprise Server has its API.
        return [
            self._route(method, base + path, operation, handle)
            for base in ("/github", "/api/v3")
            for method, path, operation, handle in table
        ]

    def _route(self, method: str, path: str, operation: str, handle: _Handler) -> web.RouteDef:
        async def serve(request: web.Request) -> web.Response:
            self._site.calls.append(call := Call.of(request, "github", operation, await read_body(request)))
            return call.answer(self._refusal(request, operation) or handle(call, _token(request)))

        return web.route(method, path, serve)

    def _refusal(self, request: web.Request, operation: str) -> Reply | None:
        token = _token(request)
        if token and token not in self._site.github_tokens:
            return Reply(401, {"message": "Bad credentials", "status": "401"})
        if operation == "meta.get":
            return None
        # A private repository is not found, rather than forbidden.
        visible = token or (self._site.scenario.git.public and operation == "repos.get")
        named = "{owner}/{repository}".format_map(request.match_info)
        return None if visible and named == FULL_NAME else _NOT_FOUND

    def _meta(self) -> Reply:
        if self._site.scenario.git.enterprise:
            return Reply(200, {"verifiable_password_authentication": True, "installed_version": "3.19.0"})
        return Reply(200, {"ssh_keys": [self._deploy_keys.sshd.public_host_key]})

    def _repository(self) -> Reply:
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

    def _create_key(self, call: Call, token: str) -> Reply:
        if self._site.scenario.git.deploy_keys_disabled:
            return _invalid_key("Deploy keys are disabled for this repository")
        body = call.body if isinstance(call.body, dict) else {}
        try:
            key = asyncssh.import_public_key(str(body.get("key")))
        except ValueError:
            return _invalid_key("key is invalid. You must supply a key in OpenSSH public key format")
        if self._deploy_keys.find(key):
            return _invalid_key("key is already in use")
        return Reply(
            201, self._deploy_keys.add(key, body.get("title", ""), token, read_only=bool(body.get("read_only")))
        )

    def _delete_key(self, call: Call) -> Reply:
        for key in self._deploy_keys.keys:
            if call.path.endswith(f"/{key['id']}"):
                self._deploy_keys.keys.remove(key)
                return Reply(204)
        return _NOT_FOUND


def _token(request: web.Request) -> str:
    return request.headers.get("Authorization", "").partition(" ")[2]


def _invalid_key(message: str) -> Reply:
    error = {"resource": "PublicKey", "code": "custom", "field": "key", "message": message}
    return Reply(422, {"message": "Validation Failed", "errors": [error], "status": "422"})
