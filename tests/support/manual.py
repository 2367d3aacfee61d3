"""The code blocks of the manual's pages."""

import re
from typing import NamedTuple

from tests.support.world import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Those beside the code.
NOTES = sorted(
    it for top in ("bench", "examples", "gpuladder", "sandbox", "tests") for it in (ROOT / top).rglob("README.md")
)


class Block(NamedTuple):
    language: str
    text: str
    # False after the comment "not run": it installs gpuladder, or stands for the reader's own keys.
    is_run: bool


def blocks_of(page):
    found = re.findall(r"(?ms)^(<!-- not run -->\n)?```(\w+)\n(.*?)^```$", page.read_text())
    return [Block(language, text, not comment) for comment, language, text in found]
