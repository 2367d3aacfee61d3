"""Reads a folder backend's state file. On a full disk, Pulumi replaces it with a truncated one."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuladder.core.clock import Clock


def read_state_file(path: Path, may_repair: bool, clock: Clock) -> Any:
    """A truncated file is read from Pulumi's newest whole copy instead, which is also restored if `may_repair`."""
    content = path.read_bytes()
    try:
        return json.loads(content)
    except ValueError:
        # Pulumi ends a state with the brace that it began with, and keeps attributes beside each file that it wrote.
        if content[:1] not in b"{" or content.rstrip().endswith(b"\n}") or not _beside(path, ".attrs").exists():
            raise
    for copy in _copies(path):
        with suppress(OSError, ValueError):
            stored = json.loads(copy.read_bytes())
            if may_repair:
                _put_back(copy, path, clock)
            return stored
    if may_repair:
        path.replace(_beside(path, ".cut-short"))
        clock.warn(f"{path} was cut short and has no whole copy, so its stack is lost. `provision` finds its machine.")
    raise ValueError("it was cut short")


def _copies(path: Path) -> list[Path]:
    """The snapshot before, and those that Pulumi keeps of each finished run, newest first."""
    root, project = path.parents[2], path.parent.name
    copies = [*path.parent.glob(f"{path.name}.bak"), *(root / "backups" / project / path.stem).glob("*.json")]
    copies += (root / "history" / project / path.stem).glob("*.checkpoint.json")
    return sorted(copies, key=lambda copy: -copy.stat().st_mtime_ns)


def _put_back(copy: Path, path: Path, clock: Clock) -> None:
    """Restores by a hard link, which needs no disk space. That is safe, since Pulumi never writes into a file."""
    link = _beside(path, f".{os.getpid()}")
    with suppress(OSError):
        try:
            link.hardlink_to(copy)
        except OSError:
            link.write_bytes(copy.read_bytes())
        link.replace(path)
        clock.warn(f"{path} was cut short, as by a full disk. It has been restored from {copy.name}.")


def _beside(path: Path, ending: str) -> Path:
    return path.with_name(path.name + ending)
