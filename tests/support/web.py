"""A web server on loopback that has files, and answers as the model hub does for repositories of them."""

import hashlib
import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "c0ffee" + "0" * 34
# A larger file of a repository is in LFS, and is served by a redirect to another origin.
_LFS_BYTES = 100


class Web:
    def __init__(self):
        # By path. A repository is a map of its files, under models/OWNER/NAME or datasets/OWNER/NAME.
        self.files, self.repositories = {}, {}
        self.has_ranges = self.has_versions = self.has_lengths = True
        # The query or the header that is required, if any, and the repositories that need a token.
        self.signature, self.authorization, self.gated = "", "", set()
        # Each number ends one reply after so many bytes.
        self.breaks, self.sent, self.requests, self.lock = [], 0, [], threading.Lock()
        # So many requests get no reply at all.
        self.drops = 0
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"web": self}))
        self.port = self._server.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    web: Web

    def do_GET(self):
        web, parts = self.web, urlsplit(self.path)
        path = unquote(parts.path)
        web.requests.append((path, dict(self.headers)))
        if web.drops:
            web.drops -= 1
            return None
        if asked := re.fullmatch(r"/api/(\w+/[^/]+/[^/]+)(?:/(revision|tree)/([^/]+)(?:/(.*))?)?", path):
            return self._about_a_repository(*asked.groups(), is_recursive="recursive=true" in parts.query.lower())
        if asked := re.fullmatch(r"/(datasets/)?([^/]+/[^/]+)/resolve/[^/]+/(.*)", path, re.DOTALL):
            return self._from_a_repository(f"{asked[1] or 'models/'}{asked[2]}", asked[3])
        is_signed = not web.signature or web.signature in parts.query
        if not path.startswith("/lfs/") and not (
            is_signed and self.headers.get("Authorization", "") == web.authorization
        ):
            return self._reply(403)
        return self._file(web.files[path]) if path in web.files else self._reply(404)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass

    def _about_a_repository(self, name, what, revision, folder, *, is_recursive):
        if (files := self.web.repositories.get(name)) is None:
            return self._reply(401, {"X-Error-Code": "RepoNotFound"})
        if revision not in (None, "main", COMMIT):
            return self._reply(404, {"X-Error-Code": "RevisionNotFound"})
        if what != "tree":
            return self._reply(200, body=json.dumps({"id": name.partition("/")[2], "sha": COMMIT}).encode())
        prefix, listed = f"{folder}/" if folder else "", {}
        for path, data in files.items():
            if path.startswith(prefix) and (is_recursive or "/" not in path[len(prefix) :]):
                lfs = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}
                blob = hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
                listed[path] = {"type": "file", "oid": blob, "size": len(data)} | (
                    {"lfs": lfs} if len(data) > _LFS_BYTES else {}
                )
            elif path.startswith(prefix):
                listed[prefix + path[len(prefix) :].partition("/")[0]] = {
                    "type": "directory",
                    "oid": "0" * 40,
                    "size": 0,
                }
        return self._reply(200, body=json.dumps([it | {"path": path} for path, it in listed.items()]).encode())

    def _from_a_repository(self, name, path):
        web, data = self.web, self.web.repositories[name][path]
        if name in web.gated and self.headers.get("Authorization") != web.authorization:
            return self._reply(403 if "Authorization" in self.headers else 401, {"X-Error-Code": "GatedRepo"})
        if len(data) <= _LFS_BYTES:
            return self._file(data, {"X-Repo-Commit": COMMIT})
        web.files.setdefault(place := f"/lfs/{(sha256 := hashlib.sha256(data).hexdigest())}", data)
        linked = {"X-Repo-Commit": COMMIT, "X-Linked-Etag": f'"{sha256}"', "X-Linked-Size": len(data)}
        return self._reply(302, linked | {"Location": f"http://localhost:{web.port}{place}"})

    def _file(self, data, headers=None):
        web, headers = self.web, dict(headers or {})
        if web.has_versions:
            headers["ETag"] = f'"{hashlib.sha1(data[:1000] + data[-1000:]).hexdigest()}"'
        if not (asked := web.has_ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            return self._reply(200, headers, data)
        if (start := int(asked[1])) >= len(data):
            return self._reply(416, headers | {"Content-Range": f"bytes */{len(data)}"})
        part = data[start : int(asked[2]) + 1]
        return self._reply(206, headers | {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(data)}"}, part)

    def _reply(self, status, headers=None, body=b""):
        # Before the headers, after which the client may go on at once.
        web = self.web
        with web.lock:
            cut = web.breaks.pop() if self.command == "GET" and web.breaks and len(body) > web.breaks[-1] else None
            web.sent += len(body[:cut]) * (self.command == "GET")
        self.send_response(status)
        for name, value in ((headers or {}) | ({"Content-Length": len(body)} if self.web.has_lengths else {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):
                self.wfile.write(body[:cut])
