"""Lets in only the browser that has the token, and keeps other sites from using it."""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, since SSH may forward another to ours. A name that an attacker has pointed at loopback is refused.
_OUR_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_HEADERS = {
    # The chart library writes style sheets of its own.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """A browser sends its cookies to every port of a host, and so to whatever else listens on loopback.

    So the cookie is not the token, and opens only the page's own files. The page keeps the token in storage that is
    this port's alone, and sends it with each request for data."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app, self._token = app, token
        self._cookie_name, self._cookie = f"gpuladder-{port}", secrets.token_urlsafe(24)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, is_data = Request(scope), scope["path"].startswith("/api/")
        given = request.headers.get("authorization", "").removeprefix("Bearer ") or request.query_params.get("token")
        has_token = _is_same(given, self._token)
        has_cookie = _is_same(request.cookies.get(self._cookie_name), self._cookie)
        refusal = _foreign(request)
        if not (refusal or has_token or (has_cookie and not is_data)):
            refusal = PlainTextResponse("Open the address that `gpuladder ui` has printed, with its token.\n", 401)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS | {"Cache-Control": "no-store" if is_data else "no-cache"})
                if not (refusal or is_data or has_cookie):
                    headers["Set-Cookie"] = f"{self._cookie_name}={self._cookie}; Path=/; HttpOnly; SameSite=Lax"
            await send(message)

        await (refusal or self._app)(scope, receive, send_with_headers)


def _foreign(request: Request) -> PlainTextResponse | None:
    host = request.headers.get("host", "")
    if not _OUR_HOST.fullmatch(host):
        return PlainTextResponse("This page answers only as 127.0.0.1 or localhost.\n", 403)
    if request.headers.get("origin", f"http://{host}") != f"http://{host}":
        return PlainTextResponse("This page takes no requests from other sites.\n", 403)
    return None


def _is_same(given: str | None, secret: str) -> bool:
    return secrets.compare_digest((given or "").encode(errors="replace"), secret.encode())
