"""results/.gitignore, which keeps what gpuladder puts in results/ out of `git status`, and nothing of the user's."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gpuladder.core.errors import LockedError
from gpuladder.local.caller import caller_here
from gpuladder.local.files import locked, replace_content
from gpuladder.local.projects import checkout_around

# A .gitignore that begins otherwise is the user's own, and is never changed.
_HEADER = "# gpuladder keeps this file."
# git reads a name that has only these as it is, and not as a pattern.
_PLAIN_NAME = re.compile(r"[\w.=,+-]+")


def ignore_pulled_folder(folder: Path) -> None:
    """For a folder that has nothing of the user's. It acts only on one in a checkout's results/, and never fails."""
    if folder.parent.name == "results" and _PLAIN_NAME.fullmatch(folder.name) and checkout_around(folder):
        with suppress(OSError, LockedError):
            add_ignore_lines(folder.parent, [f"/{folder.name}/"])


def is_ignored_by_us(folder: Path) -> bool:
    return f"/{folder.name}/" in (_our_lines(folder.parent / ".gitignore") or ())


def add_ignore_lines(results: Path, wanted: Iterable[str]) -> bool:
    """Returns False, with nothing changed, where the file is the user's own."""
    path, wanted = results / ".gitignore", ["/.gitignore", *wanted]
    if {*wanted} <= {*(_our_lines(path) or ())}:
        return True
    with locked("results-gitignore", f"another command to write {path}", caller_here()):
        if (lines := _our_lines(path)) is None:
            return False
        replace_content(path, "\n".join([*dict.fromkeys([*lines, *wanted]), ""]).encode())
    return True


def _our_lines(path: Path) -> list[str] | None:
    """None for a file that is the user's own."""
    try:
        lines = path.read_text("utf-8", "replace").splitlines()
    except FileNotFoundError:
        return [_HEADER]
    return lines if lines[:1] == [_HEADER] else None
