"""The shell scripts that are sent to a machine with the agent."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "remote" / "scripts"
NAMES = ("align", "keeper", "node_session", "node_ssh", "ray", "sync", "synced", "work")


def script(name: str, values: Mapping[str, object] = {}) -> bytes:
    """With its variables set, each quoted so that it stays text."""
    assignments = "".join(f"{variable}={shlex.quote(str(value))}\n" for variable, value in values.items())
    return os.fsencode(assignments) + (FOLDER / f"{name}.sh").read_bytes()
