"""With no `results`, the checkpoints are in a store on the head. The workers use it through the head's server."""

import hashlib
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from gpuladder.agent.carried import CarriedStore
from gpuladder.agent.nodes.node import Node
from gpuladder.agent.nodes.wire import Message, Peer, RefusedError
from gpuladder.store.access import StoreAccess
from gpuladder.store.objects import PART_BYTES, NotInStoreError, Store, StoreError

_KEY = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")
# Indexes of checkpoints are the head's alone.
_WORKERS_KEY = re.compile(r"blocks/\w+|attempt-\d+/so-far[/-]node-[\w.-]+")


def offer_the_store(node: Node) -> None:
    carried = CarriedStore(node.folder)

    def place(key: str, allowed: re.Pattern[str] = _KEY) -> Path:
        if not allowed.fullmatch(key):
            raise PermissionError(f"{key!r} is not for a worker")
        return carried.path_of(key)

    def write(key: str, rank: int, offset: int, is_last: bool, data: bytes) -> None:
        """Safe to repeat, since a key's content never changes while it is written."""
        (target := place(key, _WORKERS_KEY)).parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f"{target.name}#node-{rank}")
        if offset and is_last and target.exists() and not draft.exists():
            return
        with draft.open("r+b" if offset else "wb") as file:
            file.seek(offset)
            file.write(data)
        if is_last:
            draft.replace(target)

    def read(key: str, offset: int) -> Message:
        with place(key).open("rb") as file:
            file.seek(offset)
            return {"data": file.read(PART_BYTES)}

    def children(key: str) -> Message:
        return {"sizes": {it.name: it.stat().st_size for it in place(key).glob("*") if "#" not in it.name}}

    def delete(key: str) -> None:
        place(key, _WORKERS_KEY).unlink(missing_ok=True)

    node.verbs |= {"store.write": write, "store.read": read, "store.children": children, "store.delete": delete}


class HeadStore(Store):
    """It has the methods that checkpoints and outputs-so-far use."""

    def __init__(self, head: Peer, rank: int, prefix: str) -> None:
        super().__init__(StoreAccess("node://0"), prefix)
        self.url, self._head, self._rank = "the store on the head", head, rank

    def put(self, key: str, data: bytes) -> str:
        return self.put_file(key, io.BytesIO(data), len(data))

    def put_file(self, key: str, file: IO[bytes], size: int) -> str:
        digest = hashlib.sha256()
        for offset in range(0, size or 1, PART_BYTES):
            digest.update(data := file.read(min(PART_BYTES, size - offset)))
            self._ask("write", key, rank=self._rank, offset=offset, is_last=offset + PART_BYTES >= size, data=data)
        return digest.hexdigest()

    def read(self, key: str, offset: int = 0) -> Iterator[bytes]:
        while True:
            yield (data := self._ask("read", key, offset=offset)["data"])
            if len(data) < PART_BYTES:
                return
            offset += len(data)

    def children(self, key: str = "") -> dict[str, int]:
        return dict(self._ask("children", key)["sizes"])

    def delete(self, key: str) -> None:
        with suppress(NotInStoreError):
            self._ask("delete", key)

    def _ask(self, verb: str, key: str, **arguments: object) -> Message:
        try:
            reply = self._head.ask(f"store.{verb}", key=self._path(key), **arguments)
        except OSError as error:
            is_missing = isinstance(error, RefusedError) and error.kind == "FileNotFoundError"
            raise (NotInStoreError if is_missing else StoreError)(f"{self.url}: {error}") from None
        self.on_progress(f"{key} {arguments.get('offset')}")
        return reply
