"""What this computer's git knows: who the user is, whether a repository answers, and a checkout's commits."""

import os
import subprocess
from pathlib import Path
from typing import IO

from ladder.errors import CouldNotAskError, CredentialsError, SettingsError

# The token travels in the environment, to stay out of the process list.
_HELPER = '!f() { echo username=x-access-token; echo "password=$GPULADDER_GIT_TOKEN"; }; f'


def _git(*args: str, env: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["git", *args],
        capture_output=True,
        text=True,
        errors="replace",
        stdin=subprocess.DEVNULL,
        timeout=60,
        check=False,
        env=os.environ | (env or {}),
    )


def identity() -> tuple[str, str]:
    name, email = (_git("config", f"user.{key}").stdout.strip() for key in ("name", "email"))
    return name, email


def remote_refs(url: str, token: str) -> list[str]:
    """The names that the repository shows to this token alone, whatever else this computer could use."""
    helper = ["-c", "credential.helper="] + (["-c", f"credential.helper={_HELPER}"] if token else [])
    env = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "LC_ALL": "C", "GPULADDER_GIT_TOKEN": token}
    try:
        result = _git(*helper, "ls-remote", "--", url, env=env)
    except subprocess.TimeoutExpired:
        raise CouldNotAskError(f"{url} did not answer") from None
    if result.returncode == 0:
        return [line.partition("\t")[2] for line in result.stdout.splitlines()]
    words = result.stderr.strip()
    if "unable to access" in words and "error: 40" not in words:
        raise CouldNotAskError(words)
    fix = "Check `repo`, and that GITHUB_TOKEN may read it" if token else "If it is private, export GITHUB_TOKEN"
    raise CredentialsError(f"Cannot read {url}: {words}. {fix}.")


def top_level(folder: str) -> Path:
    result = _git("-C", str(Path(folder).expanduser()), "rev-parse", "--show-toplevel", "--is-shallow-repository")
    if result.returncode:
        raise SettingsError(f"`repoAuth: upload` needs a git checkout, and `uploadFrom` ({folder}) is in none.")
    top, shallow = result.stdout.splitlines()
    if shallow == "true":
        raise SettingsError(f"{top} is a shallow clone, which cannot be uploaded. Run `git fetch --unshallow` there.")
    return Path(top)


def resolve(folder: str, ref: str | None) -> tuple[str, str]:
    """The commit, and its branch if the ref names one."""
    top = str(top_level(folder))
    commit = _git("-C", top, "rev-parse", "--verify", "--quiet", f"{ref or 'HEAD'}^{{commit}}")
    if commit.returncode:
        raise SettingsError(f"`ref` is {ref or 'HEAD'!r}, which is no branch, tag or commit in {top}.")
    full = _git("-C", top, "rev-parse", "--symbolic-full-name", ref or "HEAD").stdout.strip()
    return commit.stdout.strip(), full.removeprefix("refs/heads/") if full.startswith("refs/heads/") else ""


def write_pack(folder: str, commit: str, into: IO[bytes]) -> None:
    """A pack, unlike a bundle, needs no ref, so nothing is written into the user's repository."""
    command = ["git", "-C", str(top_level(folder)), "pack-objects", "--revs", "--stdout", "--quiet"]
    result = subprocess.run(command, input=f"{commit}\n".encode(), stdout=into, stderr=subprocess.PIPE, check=False)
    if result.returncode:
        raise SettingsError(f"git could not pack {commit}: {result.stderr.decode(errors='replace').strip()}")
