"""Git LFS's batch API and its basic transfers, over a repository's lfs/objects folder."""

import re
from pathlib import Path
from typing import Any

from aiohttp import web

_MEDIA = "application/vnd.git-lfs+json"


async def serve(request: web.Request, repository: Path, rest: str) -> web.StreamResponse:
    """`rest` is the path below info/lfs/."""
    if rest == "objects/batch":
        asked = await request.json()
        answers = [_answer(request, repository, asked["operation"], item) for item in asked["objects"]]
        return web.json_response({"transfer": "basic", "objects": answers}, content_type=_MEDIA)
    if not (match := re.fullmatch(r"objects/([0-9a-f]{64})", rest)):
        return web.json_response({"message": "Not Found"}, status=404, content_type=_MEDIA)
    stored = _stored(repository, match[1])
    if request.method == "PUT":
        stored.parent.mkdir(parents=True, exist_ok=True)
        stored.write_bytes(await request.read())
        return web.Response()
    return web.FileResponse(stored)


def _answer(request: web.Request, repository: Path, operation: str, item: dict[str, Any]) -> dict[str, Any]:
    present = _stored(repository, item["oid"]).exists()
    if operation == "download" and not present:
        return item | {"error": {"code": 404, "message": "Object does not exist on the server"}}
    if operation == "upload" and present:
        return item
    header = {name: request.headers[name] for name in ("Authorization",) if name in request.headers}
    return item | {"actions": {operation: {"href": str(request.url.parent / item["oid"]), "header": header}}}


def _stored(repository: Path, oid: str) -> Path:
    return repository / "lfs" / "objects" / oid[:2] / oid[2:4] / oid
