"""A bootstrap step as it is sent to a machine, and the report that it sends back."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from gpuladder.remote.shell import SCRIPTS, assignments

# Added to a step's time limit on this side, so that the machine's own limit ends it first. The machine gives a step
# that ignores TERM three more seconds.
SLACK_SECONDS = 5
STEPS_THAT_DOWNLOAD = ("tools", "image", "checkout", "setup")
# As run.sh prints it.
PROGRESS_LINE = re.compile(r"\[\d+ s\] ")
_COMMENT_LINE = re.compile(r"^ *#.*\n", re.MULTILINE)
_HELPERS = {
    "image": ("engines",),
    "checkout": ("lfs", "submodules", "synced"),
    "setup": ("installers",),
    "preflight": ("our_gpus",),
}


def step_text(step: str) -> str:
    return (SCRIPTS / f"{step}.sh").read_text(encoding="utf-8")


def step_script(step: str, values: Mapping[str, object], seconds: float, failure: str, masks: str = "") -> str:
    session = "" if step == "tools" else ". ~/.gpuladder/session.sh || exit\n"
    files = ("common", *_HELPERS.get(step, ()), step)
    body = f"{session}{assignments(values)}{''.join(map(_code_of, files))}"
    given = {"step": step, "body": body, "seconds": math.ceil(seconds), "failure": failure, "new_masks": masks}
    return f"#!/bin/bash\n{assignments(given)}{_code_of('run')}"


def _code_of(step: str) -> str:
    """Without its comments: the state holds each step twice, and Pulumi writes it some thirty times in an `up`."""
    return _COMMENT_LINE.sub("", step_text(step))


@dataclass(frozen=True)
class ScriptReport:
    """What a script of ours tells its caller. Stack states hold these lines, so they are a stored format."""

    result: str
    # Remarks for the user.
    notes: tuple[str, ...]

    @classmethod
    def from_output(cls, stdout: str) -> "ScriptReport":
        """Any other line, such as a login's banner, is ignored."""
        results = re.findall(r"^gpuladder-result ?(.*)$", stdout, re.MULTILINE)
        notes = re.findall(r"^gpuladder-note (.*)$", stdout, re.MULTILINE)
        return cls(results[-1].strip() if results else "", tuple(notes))


def step_on_node(step: str, rank: int | None) -> str:
    return f"{step} on node {rank}" if rank else step
