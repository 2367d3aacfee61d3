"""The sample repository."""

import os
import subprocess
from functools import cache
from pathlib import Path

import yaml

from sandbox.processes import SANDBOX_MARKER
from sandbox.site import Site
from sandbox.situations import DATA

FULL_NAME = "research/sample"

_CONFIG = """\
[uploadpack]
\tallowFilter = true
\tallowAnySHA1InWant = true
[receive]
\tautogc = false
"""


def location(site: Site, name: str = FULL_NAME) -> Path:
    """Any bare repository that is put here as OWNER/NAME.git is served beside the sample."""
    return site.root / "git" / f"{name}.git"


def is_public(site: Site, name: str) -> bool:
    return site.scenario.git.public or (location(site, name) / "git-daemon-export-ok").exists()


def git_environment(site: Site) -> dict[str, str]:
    """Free of this computer's git settings and hooks."""
    isolated = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
    return {"PATH": os.environ.get("PATH", os.defpath), SANDBOX_MARKER: site.marker, **isolated}


def create(site: Site) -> None:
    path, env = location(site), git_environment(site)
    subprocess.run(["git", "init", "-q", "--bare", "--template=", "-b", "main", path], env=env, check=True)
    subprocess.run(["git", "-C", path, "fast-import", "--quiet"], input=_history(), env=env, check=True)
    with (path / "config").open("a") as config:
        config.write(_CONFIG)


@cache
def _history() -> bytes:
    """A fast-import stream with fixed dates, so that every sandbox has the same commits."""

    def data(text: str) -> str:
        return f"data {len(text.encode())}\n{text}"

    lines = []
    for mark, commit in enumerate(yaml.safe_load((DATA / "sample-repository.yaml").read_text()), start=1):
        signature = f"gpuladder sandbox <sandbox@example.invalid> {1_767_225_600 + mark} +0000"
        lines += [f"commit refs/heads/{commit['branch']}", f"mark :{mark}", f"committer {signature}"]
        lines += [data(commit["message"]), *([f"from :{mark - 1}"] if mark > 1 else [])]
        for name, text in commit["files"].items():
            lines += [f"M 100644 inline {name}", data(text)]
        if tag := commit.get("tag"):
            lines += [f"tag {tag}", f"from :{mark}", f"tagger {signature}", data(tag)]
    return "\n".join([*lines, ""]).encode()
