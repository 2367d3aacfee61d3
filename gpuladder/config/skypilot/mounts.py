"""A task's `file_mounts`. Each source is an input below the working folder, and its destination leads there."""

import base64
import os
import posixpath
import re
import shlex
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from gpuladder.config.skypilot.fields import Fields
from gpuladder.config.skypilot.key_files import MOST_KEY_BYTES, keys_in
from gpuladder.config.yaml_text import Map

FOLDER = "sky-mounts"
_SCHEMES = {"s3": "s3", "gcs": "gs"}
_MOST_KEY_FILES = 50


@dataclass
class Mounts:
    # By path below the job's folder.
    inputs: dict[str, str] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    written_back: list[str] = field(default_factory=list)
    # Files that hold keys travel as secrets, so that no store has them.
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    # Calls of the functions in shell.sh.
    lines: list[str] = field(default_factory=list)


def mounts_of(given: Fields, expand: Callable[[str], str], allowed: Collection[Path], default_store: str) -> Mounts:
    """`allowed` has the paths of keys that the user lets a machine have."""
    reader = _Reader(given, expand, allowed, default_store)
    for key in given.given:
        reader.add(key)
    return reader.found


class _Reader:
    def __init__(self, given: Fields, expand: Callable[[str], str], allowed: Collection[Path], store: str) -> None:
        self._given, self._expand, self._allowed, self._default_store = given, expand, allowed, store
        self.found = Mounts()

    def add(self, key: str) -> None:
        destination = posixpath.normpath(self._expand(key))
        if destination in (".", "/", "~") or ".." in destination.split("/"):
            raise self._given.error(key, "must be a path of its own")
        if isinstance(self._given.get(key), Map):
            self._add_storage(key, destination, self._given.inner(key))
        elif source := self._expand(self._given.text(key)):
            self._add_copy(key, destination, source, "link_to")
        else:
            raise self._given.error(key, "has no source")

    def _add_storage(self, key: str, destination: str, storage: Fields) -> None:
        storage.check(("source", "name", "store", "mode"), ("persistent", "type", "config"), {})
        given, name = storage.get("source"), self._expand(storage.text("name"))
        sources = [self._expand(str(it)) for it in (given if isinstance(given, list) else [given] * bool(given))]
        if (mode := self._expand(storage.text("mode")).upper() or "MOUNT") not in ("MOUNT", "MOUNT_CACHED", "COPY"):
            raise storage.error("mode", "must be MOUNT, MOUNT_CACHED or COPY")
        is_written = mode != "COPY" and not storage.inner("config").is_true("read_only")
        local, bucket = [it for it in sources if "://" not in it], next((it for it in sources if "://" in it), "")
        if not bucket and not name:
            raise storage.error("name", "is empty. Give the name of a bucket that you have")
        if not bucket and (is_written or not local):
            store = self._expand(storage.text("store")).lower() or self._default_store
            if store not in _SCHEMES:
                raise storage.error("store", f"is {store[:40]}, and gpuladder reaches only s3 and gcs")
            bucket = f"{_SCHEMES[store]}://{name}"
        if bucket:
            path = self._add_copy(key, destination, bucket, "link_to")
            self.found.written_back += [path] * (is_written and bucket.startswith(("s3://", "gs://")))
            if is_written and bucket.startswith("hf://"):
                storage.pass_over("mode")
        for source in local:
            # Of a list, each keeps its name. So does a file.
            is_named = isinstance(given, list) or _local_path(source).is_file()
            inner = posixpath.join(destination, Path(source).name) if is_named else destination
            self._add_copy(key, inner, source, "copy_to" if bucket else "link_to")

    def _add_copy(self, key: str, destination: str, source: str, function: str) -> str:
        """Returns the input's path."""
        if scheme := re.match(r"(\w+)://", source):
            if scheme[1].lower() not in ("s3", "gs", "hf", "https", "http"):
                raise self._given.error(key, f"is in {scheme[0]}, and gpuladder reads only s3, gs, hf and https")
        else:
            source = str(_local_path(source))
            if self._has_allowed_keys(key, Path(source)):
                self._add_keys(key, destination, Path(source))
                return ""
        name = re.sub(r"[^\w-]+", "-", posixpath.basename(destination)).strip("-")[:40]
        path = f"{FOLDER}/{len(self.found.inputs) + 1}-{name}"
        self.found.inputs[path], self.found.places[path] = source, self._given.place(key)
        self.found.lines.append(shlex.join([function, destination, path]))
        return path

    def _has_allowed_keys(self, key: str, source: Path) -> bool:
        keys = list(keys_in(source))
        if found := next((path for path in keys if not any(map(path.is_relative_to, self._allowed))), None):
            raise self._given.error(
                key,
                f"would put {found}, which holds a private key or credentials, on a rented machine. If that is "
                f"meant, pass --allow-mount {shlex.quote(str(source))}",
            )
        return bool(keys)

    def _add_keys(self, key: str, destination: str, source: Path) -> None:
        files = list(islice((it for it in source.rglob("*") if it.is_file()), _MOST_KEY_FILES + 1))
        for path in files if source.is_dir() else [source]:
            try:
                content = path.read_bytes() if path.stat().st_size <= MOST_KEY_BYTES else None
            except OSError as error:
                raise self._given.error(key, f"cannot be read: {error.strerror}") from None
            if content is None or len(files) > _MOST_KEY_FILES:
                limit = f"{_MOST_KEY_FILES} files of {MOST_KEY_BYTES // 1000} kB"
                raise self._given.error(key, f"holds keys, which go as secrets: at most {limit}. Mount those alone")
            variable = f"SKY_MOUNTED_SECRET_{len(self.found.secrets) + 1}"
            self.found.secrets[variable] = base64.b64encode(content).decode() or "="
            target = posixpath.normpath(posixpath.join(destination, path.relative_to(source)))
            self.found.lines.append(shlex.join(["secret_to", target, variable]))


def _local_path(source: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(source)))  # noqa: PTH100, PTH111 (they never raise)
