"""What this computer's git knows: who the user is, whether a repository answers, and a checkout's commits."""

import os
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from gpuladder.config.repo import Repo
from gpuladder.core.errors import CouldNotAskError, CredentialsError, SettingsError
from gpuladder.local.proxies import is_loopback

# The token travels in the environment, to stay out of the process list.
_HELPER = '!f() { echo username=x-access-token; echo "password=$GPULADDER_GIT_TOKEN"; }; f'
_REMOTE_SECONDS = 30
_DENIED = re.compile(r"error: 40[134]|Authentication failed|could not read Username|not found", re.IGNORECASE)

Output = subprocess.CompletedProcess[str]
Git = Callable[..., Output]


@dataclass(frozen=True)
class Submodule:
    path: str
    address: str
    commit: str


def git(*args: str, env: dict[str, str] | None = None, stdin: str = "", seconds: float | None = None) -> Output:
    return subprocess.run(
        ["git", *args],
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        input=stdin,
        timeout=seconds,
        check=False,
        env=os.environ | (env or {}),
    )


def identity(folder: Path = Path()) -> tuple[str, str]:
    """The user's name and email address, as git has them in that folder."""
    name, email = (git("-C", str(folder), "config", f"user.{key}").stdout.strip() for key in ("name", "email"))
    return name, email


def git_with_token(url: str, token: str, seconds: float = _REMOTE_SECONDS) -> Git:
    """A git that reaches `url` as a machine would: with this token alone, whatever else this computer could use."""
    origin = Repo(url).origin
    settings = ["credential.helper=", f"url.{url}.insteadOf={url}"]
    settings += [f"credential.{origin}.helper={_HELPER}"] if token else []
    settings += ["http.proxy="] if is_loopback(url) else []
    env = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "LC_ALL": "C", "GPULADDER_GIT_TOKEN": token}

    def run(*args: str) -> Output:
        try:
            return git(*(word for line in settings for word in ("-c", line)), *args, env=env, seconds=seconds)
        except subprocess.TimeoutExpired:
            raise CouldNotAskError(f"{url} did not answer in {seconds:g} s") from None

    return run


def remote_refs(url: str, token: str) -> list[str]:
    result = git_with_token(url, token)("ls-remote", "--", url)
    if result.returncode == 0:
        return [line.partition("\t")[2] for line in result.stdout.splitlines()]
    words = " ".join(result.stderr.split())
    if not _DENIED.search(words):
        raise CouldNotAskError(words)
    fix = "Check `repo`, and that GITHUB_TOKEN may read it" if token else "If it is private, export GITHUB_TOKEN"
    raise CredentialsError(f"Cannot read {url}: {words.rstrip('.')}. {fix}.")


def submodules(run: Git, commit: str) -> list[Submodule]:
    """The submodules that a checkout of the commit gets. .gitmodules may also list removed or disabled ones."""
    listed = run("config", "--null", "--list", "--blob", f"{commit}:.gitmodules").stdout
    settings = dict(entry.partition("\n")[::2] for entry in listed.split("\0"))
    found = []
    for key, path in settings.items():
        section = key.removesuffix(".path")
        if section != key and settings.get(f"{section}.update") != "none":
            entry = run("--literal-pathspecs", "ls-tree", commit, "--", path).stdout.split()
            if entry[:1] == ["160000"]:
                found.append(Submodule(path, settings.get(f"{section}.url", ""), entry[2]))
    return found


def top_level(folder: str) -> Path:
    result = git("-C", str(Path(folder).expanduser()), "rev-parse", "--show-toplevel")
    if result.returncode:
        raise SettingsError(f"`repoAuth: upload` needs a git checkout, and `uploadFrom` ({folder}) is in none.")
    return Path(result.stdout.removesuffix("\n"))


def resolve(folder: str, ref: str | None) -> tuple[str, str]:
    """The commit, and its branch if the ref names one."""
    top = str(top_level(folder))
    commit = git("-C", top, "rev-parse", "--verify", "--quiet", f"{ref or 'HEAD'}^{{commit}}")
    if commit.returncode:
        raise SettingsError(f"`ref` is {ref or 'HEAD'!r}, which is no branch, tag or commit in {top}.")
    full = git("-C", top, "rev-parse", "--symbolic-full-name", ref or "HEAD").stdout.strip()
    return commit.stdout.strip(), full.removeprefix("refs/heads/") if full.startswith("refs/heads/") else ""


def write_pack(folder: str, commit: str, into: IO[bytes]) -> None:
    """A pack, unlike a bundle, needs no ref, so nothing is written into the user's repository."""
    command = ["git", "-C", str(top_level(folder)), "pack-objects", "--revs", "--stdout", "--quiet"]
    result = subprocess.run(command, input=f"{commit}\n".encode(), stdout=into, stderr=subprocess.PIPE, check=False)
    if result.returncode:
        raise SettingsError(f"git could not pack {commit}: {result.stderr.decode(errors='replace').strip()}")
