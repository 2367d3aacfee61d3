"""Finds the account's key where Vast.ai's own command looks for it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Key:
    text: str = field(repr=False)
    # The variable or the file, for messages.
    source: str


def find_key(environ: Mapping[str, str]) -> Key | None:
    if text := _bare(environ.get("VAST_API_KEY", "")):
        return Key(text, "VAST_API_KEY")
    if not (home := environ.get("HOME")):
        return None
    folder = Path(environ.get("XDG_CONFIG_HOME") or Path(home, ".config"), "vastai")
    for path in (folder / "vast_tfa_key", folder / "vast_api_key", Path(home, ".vast_api_key")):
        with suppress(OSError):
            if text := _bare(path.read_text("utf-8", "replace")):
                return Key(text, str(path))
    return None


def _bare(typed: str) -> str:
    return typed.strip("\ufeff \t\r\n\"'")
