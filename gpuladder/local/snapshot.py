"""A checkout as it is now, edits and all, as git trees. Nothing is written into the user's repository.

`gpuladder sync` uses this before anything else is loaded, so it imports only the standard library."""

import json
import os
import shutil
import subprocess
import tempfile
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from gpuladder.core.errors import SettingsError

MOST_BYTES = 2 << 30
_KEPT_SECONDS = 30 * 86400
# Left out like ignored files, unless they are tracked: secrets, and what the machine makes for itself.
_LEFT_OUT = (".env", ".venv", ".gpuladder-venv", "__pycache__/")


class Part(NamedTuple):
    """One repository: the checkout itself, or a submodule."""

    # Below the checkout.
    path: str
    folder: str
    commit: str
    branch: str
    tree: str
    # git's variables for our own store of objects, which borrows the repository's.
    variables: dict[str, str]


class Checkout(NamedTuple):
    top: Path
    index_file: Path
    objects: Path
    # Empty before the first commit, and on no branch.
    commit: str
    branch: str

    def tracked(self) -> list[str]:
        return git(self.top, "ls-files", "-z").split("\0")[:-1]

    def edits(self) -> list[str]:
        """Each path that differs from the commit."""
        return [entry[3:] for entry in _status(self, {"GIT_OPTIONAL_LOCKS": "0"}, "none")]


def git(folder: str | Path, *words: str, variables: Mapping[str, str] = {}, stdin: str = "", check: bool = True) -> str:
    done = subprocess.run(
        ["git", "-C", folder, *words], input=os.fsencode(stdin), capture_output=True, env={**os.environ, **variables}
    )
    if check and done.returncode:
        raise SettingsError(f"git could not read {folder}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)


def find_checkout(folder: Path) -> Checkout | None:
    folder = folder.expanduser().absolute()
    asked = ("--show-toplevel", "--git-path", "index", "--git-path", "objects", "HEAD", "--symbolic-full-name", "HEAD")
    top, *rest = git(folder, "rev-parse", *asked, check=False).splitlines() or [""]
    if not top.startswith("/"):
        return None
    commit, branch = rest[2:4] if len(rest) == 4 else ("", "")
    branch = branch.removeprefix("refs/heads/") if branch.startswith("refs/heads/") else ""
    return Checkout(Path(top), (folder / rest[0]).resolve(), (folder / rest[1]).resolve(), commit, branch)


def checkout_to_sync(folder: Path) -> Checkout:
    if (checkout := find_checkout(folder)) is None:
        raise SettingsError(f"`sync` sends a git checkout, and {folder.absolute()} is in none. Run it in your code.")
    return checkout


def snapshot_of(checkout: Checkout, path: str = ".") -> list[Part]:
    """A repository comes before its submodules."""
    top = checkout.top
    with tempfile.TemporaryDirectory() as scratch:
        variables = {"GIT_OBJECT_DIRECTORY": str(_own_objects(checkout))}
        with_index = variables | {"GIT_INDEX_FILE": f"{scratch}/index"}
        with suppress(FileNotFoundError):
            # With its time, by which git knows the files that it must read again.
            shutil.copy2(checkout.index_file, with_index["GIT_INDEX_FILE"])
        changed = [entry[3:] for entry in _status(checkout, with_index, "dirty") if entry[1] != " "]
        _refuse_if_too_large(top, changed)
        update = ("-c", "core.splitIndex=false", "update-index", "--add", "--remove", "--replace", "-z", "--stdin")
        git(top, *update, variables=with_index, stdin="".join(f"{name.rstrip('/')}\0" for name in changed))
        tree = git(top, "-c", "core.splitIndex=false", "write-tree", "--missing-ok", variables=with_index).strip()
        has_more = (top / ".gitmodules").exists() or any(name.endswith("/") for name in changed)
        entries = git(top, "ls-files", "-z", "--stage", variables=with_index).split("\0") if has_more else []
    inner = [entry.partition("\t")[2] for entry in entries if entry.startswith("160000")]
    parts = [Part(path, str(top), checkout.commit, checkout.branch, tree, variables)]
    for name in (name for name in inner if (top / name / ".git").exists()):
        parts += snapshot_of(checkout_to_sync(top / name), f"{path}/{name}")
    return parts


def keep_snapshot(parts: list[Part]) -> str:
    """Returns a name for it, which is the same for the same code."""
    import hashlib

    name = "s" + hashlib.sha256(repr([(it.path, it.commit, it.tree) for it in parts]).encode()).hexdigest()[:20]
    (_cache() / f"{name}.json").write_text(json.dumps(parts), "utf-8")
    return name


def kept_snapshot(name: str) -> list[Part]:
    try:
        return [Part(*part) for part in json.loads((_cache() / f"{name}.json").read_bytes())]
    except FileNotFoundError:
        raise SettingsError(
            "This computer does not have the edits that the run is to get. Run `gpuladder run --sync` in the checkout."
        ) from None


def _status(checkout: Checkout, variables: Mapping[str, str], ignore_submodules: str) -> list[str]:
    top = checkout.top
    own = git(top, "config", "--path", "core.excludesFile", check=False).strip()
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
    pulled = {
        it.parent for place in (top, Path.cwd()) for it in place.glob("results/*/.gpuladder") if top in it.parents
    }
    with tempfile.NamedTemporaryFile() as excludes:
        with suppress(OSError):
            excludes.write(Path(own or usual).read_bytes())
        excludes.write(os.fsencode("\n".join(["", *_LEFT_OUT, *(f"/{it.relative_to(top)}/" for it in pulled), ""])))
        excludes.flush()
        options = (
            "--porcelain",
            "-z",
            "--untracked-files=all",
            "--no-renames",
            f"--ignore-submodules={ignore_submodules}",
        )
        settings = ("-c", f"core.excludesFile={excludes.name}", "-c", "core.splitIndex=false")
        return git(top, *settings, "status", *options, variables=variables).split("\0")[:-1]


def _refuse_if_too_large(top: Path, names: list[str]) -> None:
    sizes = {name: os.lstat(top / name).st_size for name in names if os.path.lexists(top / name)}
    if sum(sizes.values()) > MOST_BYTES:
        raise SettingsError(
            f"The changes in {top} are over the limit of 2 GiB. The largest is {max(sizes, key=sizes.__getitem__)}. "
            "Leave data out with a .gitignore."
        )


def _own_objects(checkout: Checkout) -> Path:
    """It lasts, so that a large new file is compressed once, and is cleared now and then."""
    folder = _cache() / f"{checkout.top.name}-{zlib.crc32(bytes(checkout.objects)):08x}"
    borrowed = folder / "info" / "alternates"
    if borrowed.exists() and borrowed.stat().st_mtime < time.time() - _KEPT_SECONDS:
        shutil.rmtree(folder, ignore_errors=True)
    if not borrowed.exists():
        borrowed.parent.mkdir(parents=True, exist_ok=True)
        borrowed.write_bytes(bytes(checkout.objects) + b"\n")
    return folder


def _cache() -> Path:
    (folder := user_cache_path("gpuladder") / "sync").mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
