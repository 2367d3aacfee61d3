"""Reads an input's files from where they are: a bucket, a store of runs, a web server or the model hub."""

import base64
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from gpuladder.core.pinned_inputs import UNKNOWN_SIZE, InputSource, ListedFile, Protocol
from gpuladder.store import layout
from gpuladder.store.access import StoreAccess
from gpuladder.store.connection import TokenSource, connect, token_of_this_vm
from gpuladder.store.errors import NotInStoreError, StoreError, as_store_errors

_READ_BYTES = 1 << 20
_SILENT_SECONDS = 60
USER_AGENT = "gpuladder/1"


class SourceChangedError(StoreError):
    def __init__(self) -> None:
        super().__init__("it has changed since the run pinned it")


class Reader:
    """Every method raises StoreError, whose text has no key in it. Threads may share one."""

    # A larger file is read in parts of this size, several at once. None where it can only be read whole.
    part_bytes: int | None = 32 << 20

    def read(self, file: ListedFile, start: int, end: int) -> Iterator[bytes]:
        """The range lies within one part."""
        raise NotImplementedError


def reader_for(source: InputSource) -> Reader:
    return WebReader(source) if source.protocol in (Protocol.WEB, Protocol.HUB) else BucketReader(source)


class BucketReader(Reader):
    def __init__(self, source: InputSource, token_of: TokenSource = token_of_this_vm) -> None:
        self._source, self._access, self._token_of = source, StoreAccess(source.url, source.options), token_of
        if source.protocol == Protocol.PIECES:
            self.part_bytes = layout.PIECE_BYTES

    def read(self, file: ListedFile, start: int, end: int) -> Iterator[bytes]:
        key, options, size = layout.content(file.id), dict[str, Any](), file.size
        if self._source.protocol == Protocol.BUCKET:
            key = "/".join(filter(None, [self._source.prefix, file.name]))
        elif self._source.protocol == Protocol.OUTPUTS:
            key = file.version or key
        elif file.size > layout.PIECE_BYTES:
            number, offset = divmod(start, layout.PIECE_BYTES)
            key, start, end = layout.piece(file.id, number), offset, offset + end - start
            size = min(layout.PIECE_BYTES, file.size - number * layout.PIECE_BYTES)
        if (start, end) != (0, size):
            options["range"] = (start, end)
        with as_store_errors(self._access):
            found = self._client.get(key.lstrip("/"), options=options)
            is_other = self._source.protocol == Protocol.BUCKET and _version_of(found.meta) != file.version
            if is_other or found.meta["size"] != size:
                raise SourceChangedError
            # A stream takes a second call into obstore to find its end, which counts with many small files.
            yield from [bytes(found.bytes())] if end - start <= _READ_BYTES else found.stream(_READ_BYTES)

    def list(self) -> Iterator[tuple[str, int, str]]:
        """Each name below the prefix, with its size and version. A prefix that is one file's key has an empty name."""
        prefix, has_any = self._source.prefix, False
        with as_store_errors(self._access):
            refusal: StoreError | None = None
            try:
                with as_store_errors(self._access):
                    for batch in self._client.list(prefix or None, chunk_size=1000):
                        for it in batch:
                            if name := it["path"].removeprefix(prefix).removeprefix("/"):
                                has_any = True
                                yield name, it["size"], _version_of(it)
            except StoreError as error:
                # A key that may only read is enough for one file.
                if has_any or not (error.denied and prefix):
                    raise
                refusal = error
            if prefix and not has_any:
                try:
                    found = self._client.head(prefix)
                except FileNotFoundError:
                    raise refusal or NotInStoreError("there is nothing at that address") from None
                yield "", found["size"], _version_of(found)

    @cached_property
    def _client(self) -> Any:
        return connect(self._access, _SILENT_SECONDS, self._token_of)


def _version_of(described: Any) -> str:
    return str(described["e_tag"] or described["last_modified"].isoformat()).strip('"')


class WebReader(Reader):
    def __init__(self, source: InputSource) -> None:
        from urllib import request

        self._source, parts = source, urlsplit(source.url)
        self._url = quote(parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), safe="%/:?=&#+,;@!$'()*[]")
        login = base64.b64encode(f"{unquote(parts.username or '')}:{unquote(parts.password or '')}".encode()).decode()
        token = source.options.get("token")
        authorization = f"Bearer {token}" if token else f"Basic {login}" if parts.username else ""
        origin = urlsplit(self._url)[:2]

        class Authorize(request.BaseHandler):
            """Also after a redirect, but never to another server."""

            def http_request(self, asked: request.Request) -> request.Request:
                if authorization and urlsplit(asked.full_url)[:2] == origin:
                    asked.add_unredirected_header("Authorization", authorization)
                return asked

            https_request = http_request

        is_loopback = parts.hostname in ("127.0.0.1", "::1", "localhost")
        handlers = [Authorize(), request.ProxyHandler({} if is_loopback else None)]
        if not is_loopback or parts.scheme == "https":
            import ssl

            # Otherwise the certificates are loaded anew for each request.
            handlers.append(request.HTTPSHandler(context=ssl.create_default_context()))
        self._opener = request.build_opener(*handlers)
        if source.protocol == Protocol.WEB and not source.options.get("ranges"):
            self.part_bytes = None

    def read(self, file: ListedFile, start: int, end: int) -> Iterator[bytes]:
        from http.client import HTTPException
        from urllib import error, request

        is_hub, is_whole = self._source.protocol == Protocol.HUB, (start, end) == (0, file.size)
        path = quote("/".join(filter(None, [self._source.prefix, file.name])))
        headers = {"User-Agent": USER_AGENT} | ({} if is_whole else {"Range": f"bytes={start}-{end - 1}"})
        try:
            asked = request.Request(f"{self._url}/{path}" if is_hub else self._url, headers=headers)
            with self._opener.open(asked, timeout=_SILENT_SECONDS) as reply:
                if not is_hub and not _is_as_pinned(reply.headers, file):
                    raise SourceChangedError
                if not is_whole and not reply.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
                    raise StoreError("its server did not send the part that was asked for")
                while data := reply.read(_READ_BYTES):
                    yield data
        except error.HTTPError as refusal:
            raise SourceChangedError if refusal.code == 416 else refusal_of(refusal.code) from None
        except (OSError, HTTPException, ValueError) as failure:
            # Its own text may quote the address, which may be signed.
            cause = getattr(failure, "reason", failure)
            said = getattr(cause, "strerror", None) or type(cause).__name__
            raise StoreError(f"its server did not answer ({said})") from None


def refusal_of(status: int) -> StoreError:
    if status in (404, 410):
        return NotInStoreError(f"there is nothing at that address (HTTP {status})")
    if 400 <= status < 500 and status not in (408, 429):
        return StoreError(
            f"its server refuses it (HTTP {status}), as when a key or a signature has expired", denied=True
        )
    return StoreError(f"its server failed (HTTP {status})")


def size_in(headers: Any) -> int:
    """Of the whole file, by a reply's headers."""
    if "Content-Range" in headers:
        return int(found[1]) if (found := re.search(r"/(\d+)$", headers["Content-Range"])) else UNKNOWN_SIZE
    return int(length) if (length := headers.get("Content-Length", "")).isdecimal() else UNKNOWN_SIZE


def _is_as_pinned(headers: Any, file: ListedFile) -> bool:
    sizes = {size_in(headers), file.size}
    is_the_version = not file.version or file.version in (headers.get("ETag"), headers.get("Last-Modified"))
    return is_the_version and (len(sizes) == 1 or UNKNOWN_SIZE in sizes)
