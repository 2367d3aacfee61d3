"""A run's source, put together again in a repository of our own. Nothing is written into the user's."""

import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from platformdirs import user_cache_path

from gpuladder.core.errors import CloudError, CouldNotAskError
from gpuladder.local.code_listing import files_of
from gpuladder.local.git import git_with_token
from gpuladder.local.snapshot import Part, checkout_to_sync, git, own_objects

_KEPT_SECONDS = 30 * 86400
_FETCH_SECONDS = 1800
# The user's filters and line ends are not the machine's, and a filter may ask a server.
_AS_ON_A_MACHINE = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_NO_LAZY_FETCH": "1"}
_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\s+oid sha256:([0-9a-f]{64})\s+size \d+\s*")
_MOST_POINTER_BYTES = 1024
_ID = r"(?:[0-9a-f]{40}|[0-9a-f]{64})"
_ABOUT = re.compile(rf"(?m)^(\.(?:/(?!\.\.?[/\0]|\.git[/\0])[^/\0]+)*)\0({_ID}?)\0([^\0]*)\0({_ID})\0")


class RestoredCode:
    """One repository has the objects of all the parts. It has no commit of its own, so an upload of it is empty."""

    def __init__(self, name: str) -> None:
        (cache := user_cache_path("gpuladder") / "restored").mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder, self._git = cache / name, cache / name / ".git"
        for other in cache.iterdir():
            with suppress(OSError):
                if other != self.folder and other.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    shutil.rmtree(other)
        if not (self._git / "HEAD").exists():
            git(cache, "init", "--quiet", "--template=", name, variables=_AS_ON_A_MACHINE)
        self.folder.touch()

    def has_taken(self, name: str) -> bool:
        return (self._git / "taken" / name).exists()

    def take(self, name: str, file: IO[bytes]) -> None:
        """`file` is a bundle of remote/sync.py, or an archive of upload_archive.py."""
        abouts = b""
        with tarfile.open(fileobj=file, mode="r|") as archive:
            for member in archive:
                if not (member.isfile() and (content := archive.extractfile(member))):
                    continue
                if (kind := re.split(r"[/.]", member.name)[-1]) == "pack":
                    self._take_pack(content)
                elif kind == "about":
                    abouts += content.read() + b"\n"
                elif re.fullmatch("[0-9a-f]{64}", kind):
                    (path := _lfs_object(self._git, kind)).parent.mkdir(parents=True, exist_ok=True)
                    with path.open("wb") as copy:
                        shutil.copyfileobj(content, copy)
        (self._git / "taken").mkdir(exist_ok=True)
        (self._git / "taken" / name).write_bytes(abouts)

    def take_from(self, part: Part) -> None:
        """Copies a commit and a tree of a checkout, with no history."""
        wanted = f"--shallow {part.commit}\n{part.commit}\n{part.tree}\n"
        (packs := self._git / "objects" / "pack").mkdir(exist_ok=True)
        variables = part.variables | {"GIT_NO_LAZY_FETCH": "1"}
        git(part.folder, "pack-objects", "--revs", "--quiet", f"{packs}/pack", variables=variables, stdin=wanted)

    def fetch(self, url: str, token: str, commit: str) -> None:
        run = partial(git_with_token(url, token, _FETCH_SECONDS), "-C", str(self.folder))
        if (fetched := run("fetch", "--quiet", "--depth=1", "--no-tags", "--", url, commit)).returncode:
            raise CouldNotAskError(f"{url} did not give the commit {commit[:12]}: {' '.join(fetched.stderr.split())}")

    def parts_in(self, name: str) -> list[Part]:
        """What the bundle that was taken under this name describes."""
        return [self._part(*it) for it in _ABOUT.findall(os.fsdecode((self._git / "taken" / name).read_bytes()))]

    def parts_at(self, commit: str, branch: str, tree: str = "", path: str = ".") -> list[Part]:
        """With those of its submodules whose commits are here."""
        tree = tree or self._ask("rev-parse", "--verify", "--quiet", f"{commit}^{{tree}}").strip()
        parts = [self._part(path, commit, branch, tree)] if tree else []
        for inner, name in re.findall(r"(?:^|\0)160000 commit (\w+)\t([^\0]+)", self._ask("ls-tree", "-rz", tree)):
            parts += self.parts_at(inner, "", path=f"{path}/{name}")
        return parts

    def is_whole(self, parts: Sequence[Part]) -> bool:
        """Also marks their commits as having no history, which git must know before it reads them."""
        commits = {part.commit for part in parts if part.commit}
        with suppress(FileNotFoundError):
            commits.update((self._git / "shallow").read_text("ascii").split())
        if commits:
            (self._git / "shallow").write_text("".join(f"{it}\n" for it in sorted(commits)), "ascii")
        wanted = [it for part in parts for it in (part.commit, part.tree) if it]
        command = ["git", "-C", str(self.folder), "rev-list", "--objects", "--quiet", *wanted, "--"]
        return bool(parts) and not subprocess.run(command, capture_output=True, check=False).returncode

    def _part(self, path: str, commit: str, branch: str, tree: str) -> Part:
        variables = {"GIT_OBJECT_DIRECTORY": str(own_objects(checkout_to_sync(self.folder)))}
        return Part(path, str(self.folder), commit, branch, tree, variables)

    def _take_pack(self, content: IO[bytes]) -> None:
        with tempfile.TemporaryFile(dir=self._git) as pack:
            shutil.copyfileobj(content, pack)
            pack.seek(0)
            done = subprocess.run(["git", "-C", self.folder, "index-pack", "--stdin"], stdin=pack, capture_output=True)
        if done.returncode:
            raise CloudError(f"The store's copy of the code is damaged: {os.fsdecode(done.stderr).strip()}")

    def _ask(self, *words: str) -> str:
        return git(self.folder, *words, check=False)


def patch_between(first: Sequence[Part], second: Sequence[Part]) -> str:
    """As `git diff` prints it, with the submodules' files as any others."""
    with _scratch_repository([*first, *second]) as folder:
        trees = [_whole_tree(folder, parts) for parts in (first, second)]
        return git(folder, "-c", "core.quotePath=false", "diff", "--find-renames", *trees, variables=_AS_ON_A_MACHINE)


def write_files(parts: Sequence[Part], into: Path) -> list[str]:
    """Returns the names of those that are not to be had: submodules, and LFS files, of which it writes the pointers."""
    into.mkdir(parents=True, exist_ok=True)
    with _scratch_repository(parts) as folder:
        _whole_tree(folder, parts)
        git(folder, "--work-tree", str(into), "checkout-index", "--all", "--force", variables=_AS_ON_A_MACHINE)
    lacking = []
    for file in files_of(parts):
        if (path := into / file.name).is_symlink():
            continue
        if path.is_dir():
            lacking.append(file.name)
        elif path.stat().st_size < _MOST_POINTER_BYTES and (pointer := _LFS_POINTER.fullmatch(path.read_bytes())):
            if (content := _lfs_object(Path(parts[0].folder, ".git"), pointer[1].decode())).exists():
                shutil.copyfile(content, path)
            else:
                lacking.append(file.name)
    return lacking


@contextmanager
def _scratch_repository(parts: Sequence[Part]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        git(scratch, "init", "--quiet", "--template=", variables=_AS_ON_A_MACHINE)
        lenders = {f"{part.folder}/.git/objects\n" for part in parts}
        Path(scratch, ".git/objects/info/alternates").write_bytes(os.fsencode("".join(lenders)))
        yield Path(scratch)


def _whole_tree(folder: Path, parts: Sequence[Part]) -> str:
    """It is left in the repository's index too."""
    entries = "".join(
        f"{file.version or ('100755' if file.is_executable else '100644')} {file.id.removeprefix('git')}\t{file.name}\0"
        for file in files_of(parts)
    )
    git(folder, "read-tree", "--empty", variables=_AS_ON_A_MACHINE)
    git(folder, "update-index", "-z", "--index-info", variables=_AS_ON_A_MACHINE, stdin=entries)
    return git(folder, "write-tree", "--missing-ok", variables=_AS_ON_A_MACHINE).strip()


def _lfs_object(git_folder: Path, oid: str) -> Path:
    return git_folder / "lfs" / "objects" / oid[:2] / oid[2:4] / oid
