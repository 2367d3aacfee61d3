"""The code on a machine: the git objects that clients have sent, and what a working folder holds."""

import json
import os
import shutil
import subprocess
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.folder import read_if_there, replace_file

# Of what it has been sent, the machine names the newest so many, and as many commits of its own checkout.
_MOST_HAVES = 30
_SUBMODULE_MODE = "160000"


class CodePool:
    """Every object that was sent for a queued run. The working folders borrow from it, so each is sent once."""

    def __init__(self, workspace: Path, checkout: Path) -> None:
        self.path, self._checkout = workspace / ".gpuladder" / "code.git", checkout
        self._haves = self.path / "haves.json"

    def haves(self, paths: Sequence[str]) -> dict[str, dict[str, list[str]]]:
        """By repository, the trees and commits that need not be sent: `all`, and the `base` that any machine has."""
        known: dict[str, dict[str, list[str]]] = json.loads(read_if_there(self._haves) or "{}")
        for path in set(paths) - known.keys():
            repository = self._checkout / path
            history = [
                git(repository, "rev-list", f"--max-count={_MOST_HAVES}", it).split()
                for it in ("HEAD", base_of(repository))
            ]
            synced = git(repository, "rev-parse", "--quiet", "--verify", "refs/gpuladder/synced").split()
            known[path] = {"all": [*synced, *history[0]], "base": history[1]}
        return known

    def receive(self, bundle: IO[bytes], into: Path) -> None:
        """Unpacks a bundle of remote/sync.py. Its objects go to the pool, and the rest waits for the run's turn."""
        shutil.rmtree(into, ignore_errors=True)
        with tarfile.open(fileobj=bundle, mode="r|") as archive:
            archive.extractall(into)
        if not (self.path / "HEAD").exists():
            subprocess.run(["git", "init", "--quiet", "--bare", self.path], capture_output=True, check=True)
        sent = {}
        for part in into.iterdir():
            path, commit, _, tree, _ = os.fsdecode((part / "about").read_bytes()).split("\0")
            # To name a commit is to say that its history is here too.
            sent[path] = [tree, *([commit] if commit and not (part / "shallow").exists() else [])]
            with (part / "pack").open("rb") as pack:
                # Many small packs would slow git down.
                how = (
                    ["unpack-objects", "-q"] if os.fstat(pack.fileno()).st_size < 100_000 else ["index-pack", "--stdin"]
                )
                subprocess.run(["git", "--git-dir", self.path, *how], stdin=pack, capture_output=True, check=True)
            (part / "pack").unlink()
            for file in [it for it in part.glob("lfs/**/*") if it.is_file()]:
                (target := self.path / file.relative_to(part)).parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
        known = self.haves(list(sent))
        for path, ids in sent.items():
            known[path]["all"] = list(dict.fromkeys([*ids, *known[path]["all"]]))[: 2 * _MOST_HAVES]
        replace_file(self._haves, json.dumps(known).encode())

    def forget_haves(self) -> None:
        """After a failure that may come from an object that has gone."""
        self._haves.unlink(missing_ok=True)


class Code(NamedTuple):
    """The fields of an AttemptRecord that say what runs."""

    commit: str
    branch: str
    tree: str
    base: str
    repeatable: bool


def describe_code(job: Assignment) -> Code:
    folder = Path(job.checkout)
    commit, base, tree = git(folder, "rev-parse", "--quiet", "--verify", "HEAD"), base_of(folder), ""
    if _is_synced(folder, commit) and git(folder, "diff-tree", "--name-only", "HEAD", "refs/gpuladder/synced"):
        tree = git(folder, "rev-parse", "refs/gpuladder/synced^{tree}")
    is_repeatable = job.is_synced or (not tree and commit == base and not git(folder, "status", "--porcelain", "-uno"))
    branch = git(folder, "symbolic-ref", "-q", "--short", "HEAD")
    return Code(commit, branch, tree, base if job.is_synced else "", is_repeatable)


def files_of(folder: Path) -> dict[str, str]:
    """The code that the folder was given, with its submodules': by path, each file's mode and id."""
    files: dict[str, str] = {}
    for line in git(folder, "ls-tree", "-r", "-z", _given_tree(folder)).split("\0")[:-1]:
        about, _, path = line.partition("\t")
        if about.startswith(_SUBMODULE_MODE) and (inner := files_of(folder / path)):
            files |= {f"{path}/{name}": version for name, version in inner.items()}
        else:
            files[path] = about
    return files


def has_edits(folder: Path) -> bool:
    """Whether any of those files has been changed since."""
    index = folder / ".git" / "gpuladder-index"
    variables = {"GIT_INDEX_FILE": str(index)} if _given_tree(folder) != "HEAD" else {}
    return bool(git(folder, "ls-files", "--modified", **variables))


def base_of(repository: Path) -> str:
    """The commit that the bootstrap has checked out."""
    return git(repository, "config", "gpuladder.commit")


def git(folder: Path, *words: str, **variables: str) -> str:
    """Nothing where it fails or the folder is no repository, even if it lies inside one."""
    if not (folder / ".git").exists():
        return ""
    done = subprocess.run(["git", "-C", folder, *words], capture_output=True, env=os.environ | variables, check=False)
    return "" if done.returncode else os.fsdecode(done.stdout).strip("\n")


def _given_tree(folder: Path) -> str:
    is_synced = _is_synced(folder, git(folder, "rev-parse", "--quiet", "--verify", "HEAD"))
    return "refs/gpuladder/synced" if is_synced else "HEAD"


def _is_synced(folder: Path, head: str) -> bool:
    return git(folder, "config", "gpuladder.syncedHead") == f"at {head}"
