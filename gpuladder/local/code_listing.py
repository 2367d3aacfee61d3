"""A snapshot as a list of files, and a part of that list as a snapshot of its own."""

import os
import posixpath
import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuladder.core.pinned_inputs import ListedFile
from gpuladder.local.not_code import LEFT_OUT
from gpuladder.local.snapshot import Part, git

# A ListedFile's `version` tells these from plain files.
_LINK, _SUBMODULE = "120000", "160000"


def files_of(parts: Sequence[Part]) -> list[ListedFile]:
    """By content. A submodule that is checked out stands for its files, so a commit there changes nothing either."""
    found, inner = [], {posixpath.normpath(part.path) for part in parts}
    for part in parts:
        folder = part.path.removeprefix(".").removeprefix("/")
        for about, name in _entries(part):
            mode, _, oid = about.split()
            if (path := f"{folder}/{name}" if folder else name) not in inner:
                found.append(ListedFile(path, 0, f"git{oid}", mode == "100755", mode * (mode in (_LINK, _SUBMODULE))))
    return sorted(found)


def read_file(parts: Sequence[Part], file: ListedFile) -> str:
    holders = (it for it in reversed(parts) if f"./{file.name}".startswith(f"{it.path}/"))
    part = next(holders)
    return git(part.folder, "cat-file", "blob", file.id.removeprefix("git"), variables=part.variables, check=False)


def only(parts: Sequence[Part], names: Iterable[str]) -> list[Part]:
    """The snapshot with no other files than these."""
    wanted, result = {f"./{name}" for name in names}, []
    kept = [part for part in parts if part.path == "." or any(it.startswith(f"{part.path}/") for it in wanted)]
    wanted |= {part.path for part in kept}
    for part in kept:
        entries = [(about, name) for about, name in _entries(part) if f"{part.path}/{name}" in wanted]
        if any(about.startswith(_SUBMODULE) for about, _ in entries):
            entries = list({*entries, *((about, name) for about, name in _entries(part) if name == ".gitmodules")})
        listed = "".join(f"{about}\t{name}\0" for about, name in entries)
        result.append(part._replace(tree=_tree_from(part, ("update-index", "-z", "--index-info"), listed)))
    return result


def with_files_from(parts: Sequence[Part], top: Path, subfolder: str, ignore_file: Path) -> list[Part]:
    """A snapshot of all in that folder which the file's patterns do not exclude, whatever git's own do."""
    part, patterns = parts[0], ignore_file.read_text("utf-8-sig", "replace").splitlines()
    with tempfile.TemporaryDirectory() as empty:
        git(empty, "init", "--quiet", "--bare", "--template=")
        # SkyPilot has no patterns that include.
        excluded = [f"--exclude={it.strip()}" for it in (*patterns, *LEFT_OUT) if re.match(r"\s*[^#!\s]", it)]

        def below(folder: str) -> list[str]:
            listing = git(top / folder, "--git-dir", empty, "--work-tree", ".", "ls-files", "-z", "--others", *excluded)
            names = [posixpath.normpath(f"{folder}/{it}") + "/" * it.endswith("/") for it in listing.split("\0")[:-1]]
            return [file for name in names for file in (below(name) if name.endswith("/") else [name])]

        names = "".join(f"{name}\0" for name in below(subfolder))
    repository = git(part.folder, "rev-parse", "--absolute-git-dir").strip()
    place = ("-C", os.fspath(top), "--git-dir", repository, "--work-tree", ".")
    return [part._replace(tree=_tree_from(part, (*place, "update-index", "--add", "-z", "--stdin"), names))]


def matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    """Each is a file, a folder or a glob, in which `*` stays within a folder and `**` does not."""
    forms = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    globs = ("".join(forms.get(it, re.escape(it)) for it in re.split(r"(\*\*/?|[*?])", path)) for path in patterns)
    return re.compile(f"(?:{'|'.join('.*' if it == re.escape('.') else it for it in globs) or '(?!)'})(?:/.*)?", re.S)


def _entries(part: Part) -> list[tuple[str, str]]:
    lines = git(part.folder, "ls-tree", "-r", "-z", part.tree, variables=part.variables).split("\0")[:-1]
    return [line.partition("\t")[::2] for line in lines]


def _tree_from(part: Part, command: Sequence[str], stdin: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        variables = part.variables | {"GIT_INDEX_FILE": f"{scratch}/index"}
        git(part.folder, "-c", "core.splitIndex=false", *command, variables=variables, stdin=stdin)
        return git(
            part.folder, "-c", "core.splitIndex=false", "write-tree", "--missing-ok", variables=variables
        ).strip()
