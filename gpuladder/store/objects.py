"""A bucket or a shared folder that holds runs. obstore does the transfer; this module verifies what it has written."""

import copy
import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import IO, Any, NamedTuple
from urllib.parse import quote

from gpuladder.store.access import StoreAccess
from gpuladder.store.connection import TokenSource, connect, token_of_this_vm
from gpuladder.store.errors import NotInStoreError, StoreError, as_store_errors
from gpuladder.store.uplink import Uplink

__all__ = ["PART_BYTES", "NotInStoreError", "Store", "StoreError", "StoredFile"]

PART_BYTES = 8 << 20
# S3 takes 10,000.
_MOST_PARTS = 9000
_READ_BYTES = 1 << 20
# These two bound the memory that uploads take.
_PARTS_AT_ONCE = 3
_LARGE_FILES = threading.BoundedSemaphore(2)
# Files that macOS and NFS put into any folder.
_LITTER = re.compile(r"\.DS_Store|\._.*|\.nfs[0-9a-f]+")


class StoredFile(NamedTuple):
    # From the store's top, and percent-encoded as the store has it.
    key: str
    size: int
    # By the store's clock.
    written_at: float


class Store:
    """Keys are relative to `prefix`, unless they begin with a slash.

    Every method raises StoreError, and threads may share one."""

    def __init__(
        self,
        access: StoreAccess,
        prefix: str,
        *,
        silent_seconds: float = 120,
        token_of: TokenSource = token_of_this_vm,
        keeps_names: bool = False,
    ) -> None:
        """`silent_seconds` is how long one request may go unanswered. `token_of` serves a store that has no key.

        `keeps_names` is for a bucket that other programs read, whose keys are never percent-encoded."""
        self._keeps_names = keeps_names
        self.url, self._access, self._prefix = f"{access.url.rstrip('/')}/{prefix}".rstrip("/"), access, prefix
        # Called whenever some data has been moved, with a text that names the place reached.
        self.on_progress: Callable[[str], object] = lambda _: None
        # Called with the size of whatever has been sent.
        self.on_sent: Callable[[int], object] = lambda _: None
        self._folder, self._silence, self._uplink = access.folder, silent_seconds, Uplink(silent_seconds)
        # obstore's client, by its time limit.
        self._client = cache(lambda seconds: connect(access, seconds, token_of))

    @property
    def _store(self) -> Any:
        return self._client(self._silence)

    def below(self, prefix: str) -> "Store":
        """A part of this store, on the same connections."""
        part = copy.copy(self)
        part.url, part._prefix = f"{self.url}/{prefix}", f"{self._prefix}/{prefix}"
        return part

    def by_stored_keys(self) -> "Store":
        """The same store, for keys as `files_below` gives them."""
        same = copy.copy(self)
        same._keeps_names = True
        return same

    def create(self, key: str, data: bytes) -> bool:
        """Writes only if nothing has that key. Returns whether the key then has this data.

        A store with no conditional writes is asked first, which two writers at once can both get past."""
        from obstore import exceptions

        with as_store_errors(self._access):
            with suppress(exceptions.AlreadyExistsError, exceptions.PreconditionError):
                if self._access.has_conditional_writes or self.get(key) is None:
                    mode = "create" if self._access.has_conditional_writes else "overwrite"
                    self._store.put(self._path(key), data, mode=mode, use_multipart=False)
                    return True
            # A request that was sent twice has been refused because of itself.
            return self.get(key) == data

    def digests(self, file: IO[bytes], size: int) -> tuple[str, str]:
        """The SHA-256 of a file, and the ETag that S3 would give it. The file is left at its start."""
        sha256, part_md5s, part_bytes = hashlib.sha256(), [], _part_bytes(size)
        for offset in range(0, size, part_bytes):
            part = _md5(b"")
            for start in range(offset, end := min(offset + part_bytes, size), _READ_BYTES):
                sha256.update(data := file.read(min(_READ_BYTES, end - start)))
                part.update(data)
            part_md5s.append(part.digest())
            self.on_progress(f"{sha256.hexdigest()} read")
        file.seek(0)
        return sha256.hexdigest(), _etag_of_parts(part_md5s) if size > part_bytes else part_md5s[0].hex()

    def holds(self, key: str, etag: str, sha256: str) -> bool:
        """Whether the key has exactly the content with these `digests`."""
        found = self._metadata(key)
        return found is not None and self._matches(key, found["e_tag"], etag, sha256)

    def put(self, key: str, data: bytes) -> str:
        """Returns the data's SHA-256, once the store is shown to hold it."""

        def upload(seconds: float) -> Any:
            with as_store_errors(self._access):
                return self._client(seconds).put(self._path(key), data, use_multipart=False)

        written = self._uplink.send(len(data), upload, partial(self._require_answer, key))
        self.on_sent(len(data))
        return self._verified(key, written["e_tag"], _md5(data).hexdigest(), hashlib.sha256(data).hexdigest())

    def put_file(self, key: str, file: IO[bytes], size: int) -> str:
        """As `put`, for a file of that size. On a slow link it is read more than once."""
        if size <= _READ_BYTES:
            return self.put(key, file.read(size))
        part_bytes = _part_bytes(size)
        with _LARGE_FILES:
            if size <= part_bytes:
                return self.put(key, file.read(size))
            upload = partial(self._put_parts, key, file, range(file.tell(), file.tell() + size, part_bytes))
            written = self._uplink.send(size, upload, partial(self._require_answer, key))
        return self._verified(key, *written)

    def read(self, key: str, offset: int = 0) -> Iterator[bytes]:
        with as_store_errors(self._access):
            options = {"range": {"offset": offset}} if offset else {}
            for data in self._store.get(self._path(key), options=options).stream(min_chunk_size=_READ_BYTES):
                offset += len(data)
                self.on_progress(f"{key} {offset // PART_BYTES}")
                yield data

    def get(self, key: str) -> bytes | None:
        try:
            return b"".join(self.read(key))
        except NotInStoreError:
            return None

    def size_of(self, key: str) -> int | None:
        return int(found["size"]) if (found := self._metadata(key)) else None

    def version_of(self, key: str) -> tuple[int, str] | None:
        """Its size, and a text that changes whenever it is written. None if there is no such file."""
        return (int(found["size"]), str(found["e_tag"])) if (found := self._metadata(key)) else None

    def time_of(self, key: str) -> float:
        """When it was written, by the store's clock."""
        with as_store_errors(self._access):
            return float(self._store.head(self._path(key))["last_modified"].timestamp())

    def files_below(self, key: str) -> Iterator[StoredFile]:
        """However deep."""
        with as_store_errors(self._access):
            for batch in self._store.list(self._path(key), chunk_size=1000):
                yield from (StoredFile(f"/{it['path']}", it["size"], it["last_modified"].timestamp()) for it in batch)

    def sizes_below(self, key: str) -> Iterator[tuple[str, int]]:
        return ((it.key, it.size) for it in self.files_below(key))

    def times_below(self, key: str) -> dict[str, float]:
        """By the last part of each key."""
        return {it.key.rpartition("/")[2]: it.written_at for it in self.files_below(key)}

    def children(self, key: str = "") -> dict[str, int]:
        """What lies directly below the key, with each file's size."""
        with as_store_errors(self._access):
            found = self._store.list_with_delimiter(self._path(key))
        sizes = dict.fromkeys(found["common_prefixes"], 0) | {it["path"]: it["size"] for it in found["objects"]}
        return {name: size for path, size in sizes.items() if not is_litter(name := path.rpartition("/")[2])}

    def discard(self, key: str) -> bool:
        """Returns whether it is gone. An S3 key that may not delete is enough for a run, so this raises nothing."""
        try:
            self.delete(key)
        except StoreError:
            return False
        return True

    def delete(self, key: str) -> None:
        with suppress(NotInStoreError), as_store_errors(self._access):
            self._store.delete(self._path(key))

    def _put_parts(self, key: str, file: IO[bytes], offsets: range, seconds: float) -> tuple[str | None, str, str]:
        """Returns the store's ETag, the one that S3 would give, and the content's SHA-256."""
        sha256, part_md5s = hashlib.sha256(), []

        def parts() -> Iterator[bytes]:
            file.seek(offsets.start)
            for offset in offsets:
                data = file.read(min(offsets.step, offsets.stop - offset))
                sha256.update(data)
                part_md5s.append(_md5(data).digest())
                self.on_progress(f"{key} {offset}")
                self.on_sent(len(data))
                yield data

        at_once = 1 if seconds > self._silence else _PARTS_AT_ONCE
        with as_store_errors(self._access):
            written = self._client(seconds).put(
                self._path(key), parts(), chunk_size=offsets.step, max_concurrency=at_once
            )
        return written["e_tag"], _etag_of_parts(part_md5s), sha256.hexdigest()

    def _metadata(self, key: str) -> Any:
        """obstore's description of the file, or None if there is no such file."""
        with suppress(NotInStoreError), as_store_errors(self._access):
            return self._store.head(self._path(key))
        return None

    def _require_answer(self, key: str) -> None:
        self._metadata(key)
        self.on_progress(f"{key} slow")

    def _verified(self, key: str, etag: str | None, md5: str, sha256: str) -> str:
        if self._folder:
            with as_store_errors(self._access), (self._folder / self._path(key)).open("rb") as file:
                os.fsync(file.fileno())
        if not self._matches(key, etag, md5, sha256):
            raise StoreError(f"{self._access.url.rstrip('/')}/{self._path(key)} does not hold what was written to it")
        self.on_progress(key)
        return sha256

    def _matches(self, key: str, etag: str | None, md5: str, sha256: str) -> bool:
        """A bucket's ETag is usually the MD5 of what it received. Where it is not, the content is read back."""
        if (etag or "").strip('"') == md5:
            return True
        stored = hashlib.sha256()
        for data in self.read(key):
            stored.update(data)
        return stored.hexdigest() == sha256

    def _path(self, key: str) -> str:
        path = key if key.startswith("/") else f"{self._prefix}/{key}"
        return path.strip("/") if self._keeps_names else as_stored(path)


def is_litter(name: str) -> bool:
    return bool(_LITTER.fullmatch(name))


def as_stored(key: str) -> str:
    """Stores refuse or rewrite some characters, so all but the usual ones are percent-encoded."""
    return quote(os.fsencode(key.strip("/")), safe="/ =+,@()!$&';:")


def _part_bytes(size: int) -> int:
    return max(PART_BYTES, size // _MOST_PARTS)


def _etag_of_parts(md5s: list[bytes]) -> str:
    return f"{_md5(b''.join(md5s)).hexdigest()}-{len(md5s)}"


def _md5(data: bytes) -> Any:
    return hashlib.md5(data, usedforsecurity=False)
