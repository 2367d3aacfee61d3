"""The files in which a folder or bucket backend keeps its states, read without starting Pulumi.

Relies on their places under `.pulumi`, on version 3 of their format, and on the copies that Pulumi keeps of them."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuladder.core.reporter import Reporter

# A state is plain JSON, or compressed.
STATE_SUFFIXES = (".json", ".json.gz", ".json.zst")


def stacks_folder(project: str) -> str:
    """Where a project's states are, below the backend's root."""
    return f".pulumi/stacks/{project}"


def has_no_stack(root: Path, project: str) -> bool:
    """Whether a folder backend is known to have none of the project's. An older layout has them one folder up."""
    stacks = root / stacks_folder(project)
    try:
        return not any(entry.name == stacks.name or not entry.is_dir() for entry in stacks.parent.iterdir())
    except FileNotFoundError:
        return root.is_dir()
    except OSError:
        return False


def deployment_in(stored: dict[str, Any]) -> dict[str, Any] | None:
    """What `pulumi stack export` would give for a state file. None for a file of a form that only Pulumi can read."""
    # The CLI writes these keys in either case.
    checkpoint = {key.lower(): value for key, value in stored.get("checkpoint", {}).items()}
    if stored.get("version") == 3 and checkpoint.keys() <= {"stack", "config", "latest"}:
        return checkpoint.get("latest") or {}
    return None


def read_state_file(path: Path, may_repair: bool, reporter: Reporter) -> Any:
    """On a full disk, Pulumi replaces the file with a truncated one. Its newest complete copy is then read instead,
    and is also restored if `may_repair`."""
    content = path.read_bytes()
    if may_repair:
        _mend_attributes(path)
    try:
        return json.loads(content)
    except ValueError:
        # Any other damage is not repaired. A truncated state begins with a brace and lacks the closing one, and has
        # the .attrs file that Pulumi writes beside each of its own.
        if content[:1] not in b"{" or content.rstrip().endswith(b"\n}") or not _beside(path, ".attrs").exists():
            raise
    for copy in _copies(path):
        with suppress(OSError, ValueError):
            stored = json.loads(copy.read_bytes())
            if may_repair:
                _restore(copy, path, reporter)
            return stored
    if may_repair:
        path.replace(_beside(path, ".cut-short"))
        reporter.warn(
            f"{path} was cut short and has no whole copy, so its stack is lost. `provision` finds its machine."
        )
    raise ValueError("it was cut short")


def _mend_attributes(path: Path) -> None:
    """Pulumi rewrites this file in place. If it is killed just then, it can never open the stack again."""
    with suppress(OSError):
        if not (attributes := _beside(path, ".attrs")).stat().st_size:
            attributes.write_bytes(b"{}")


def _copies(path: Path) -> list[Path]:
    """The previous snapshot, and those that Pulumi keeps of each finished update, newest first."""
    root, project = path.parents[2], path.parent.name
    copies = [*path.parent.glob(f"{path.name}.bak"), *(root / "backups" / project / path.stem).glob("*.json")]
    copies += (root / "history" / project / path.stem).glob("*.checkpoint.json")
    return sorted(copies, key=lambda copy: -copy.stat().st_mtime_ns)


def _restore(copy: Path, path: Path, reporter: Reporter) -> None:
    """Restores by a hard link, which needs no disk space. That is safe, since Pulumi never writes into a file."""
    link = _beside(path, f".{os.getpid()}")
    with suppress(OSError):
        try:
            link.hardlink_to(copy)
        except OSError:
            link.write_bytes(copy.read_bytes())
        link.replace(path)
        reporter.warn(f"{path} was cut short, as by a full disk. It has been restored from {copy.name}.")


def _beside(path: Path, ending: str) -> Path:
    return path.with_name(path.name + ending)
