"""How a stack's machine was last reached, so that `ssh` and `sync` need ask neither Pulumi nor the cloud.

A shortcut is only ever a first try: its host key is pinned, and whoever finds that it fails asks the cloud."""

import json
import os
import re
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_state_path

# For how long before its expiry a machine's user is warned.
NEAR_EXPIRY_SECONDS = 3600


class Shortcut(NamedTuple):
    # The arguments of `ssh` up to the machine's name, which is the last.
    ssh: list[str]
    short_name: str
    expires: int
    # Of a group it leads to the head alone.
    nodes: int = 1


def leave_shortcut(project: Path, names: Iterable[str], settings_file: Path, shortcut: Shortcut) -> None:
    """`names` are those that a person may type. It ignores disk errors."""
    content = json.dumps(
        {"shortcut": shortcut, "settings": str(settings_file), "stamp": _stamp(project, settings_file)}
    )
    with suppress(OSError):
        _folder(project).mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in names:
            (_folder(project) / name).write_text(content, "utf-8")


def forget_shortcut(project: Path, names: Iterable[str]) -> None:
    for name in names:
        with suppress(OSError):
            (_folder(project) / name).unlink()


def find_shortcut(project: Path, typed: str) -> Shortcut | None:
    """None near the expiry too, since only the state knows whether somebody has extended the machine."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if re.fullmatch(r"[a-z0-9-]+", typed):
            saved = json.loads((_folder(project) / typed).read_bytes())
            found = Shortcut(*saved["shortcut"])
            is_current = saved["stamp"] == _stamp(project, Path(saved["settings"])) and Path(found.ssh[-2]).exists()
            return found if is_current and found.expires > time.time() + NEAR_EXPIRY_SECONDS else None
    return None


def _stamp(project: Path, settings_file: Path) -> list[object]:
    """Whatever could make the same name mean another stack, or another owner."""
    login = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi", "credentials.json")
    times = [path.exists() and path.stat().st_mtime_ns for path in (project / "Pulumi.yaml", settings_file, login)]
    return [
        str(project),
        *times,
        *(zlib.crc32(os.fsencode(os.environ.get(it, ""))) for it in ("PULUMI_BACKEND_URL", "USER", "LOGNAME")),
    ]


def _folder(project: Path) -> Path:
    return user_state_path("gpuladder") / "shortcuts" / f"{zlib.crc32(bytes(project)):08x}"
