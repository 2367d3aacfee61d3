"""An instance's metadata service, version 2."""

import secrets
import time

from aiohttp import web

_LONGEST_TOKEN_SECONDS = 21_600


class MetadataService:
    def __init__(self, *, enabled: bool) -> None:
        self._enabled = enabled
        self._expiry_of_token: dict[str, float] = {}
        # By the path below /latest/.
        self.entries: dict[str, bytes | str] = {}

    def answer(self, request: web.Request) -> web.Response:
        if not self._enabled:
            raise web.HTTPForbidden
        if request.match_info["path"] == "api/token":
            return self._issue_token(request)
        if self._expiry_of_token.get(request.headers.get("X-aws-ec2-metadata-token", ""), 0) < time.monotonic():
            raise web.HTTPUnauthorized
        if (entry := self.entries.get(request.match_info["path"])) is None:
            raise web.HTTPNotFound
        return web.Response(body=entry.encode() if isinstance(entry, str) else entry, content_type="text/plain")

    def _issue_token(self, request: web.Request) -> web.Response:
        if request.method != "PUT":
            raise web.HTTPMethodNotAllowed(request.method, ["PUT"])
        seconds = request.headers.get("X-aws-ec2-metadata-token-ttl-seconds", "")
        if not seconds.isdecimal() or not 1 <= int(seconds) <= _LONGEST_TOKEN_SECONDS:
            raise web.HTTPBadRequest
        token = secrets.token_urlsafe(32)
        self._expiry_of_token[token] = time.monotonic() + int(seconds)
        return web.Response(text=token)
