"""Builds the shell scripts that are sent to a machine. Data reaches a script as quoted variables, so it stays text."""

import shlex
from collections.abc import Mapping
from pathlib import Path

SCRIPTS = Path(__file__).with_name("scripts")


def assignments(values: Mapping[str, object]) -> str:
    return "".join(f"{name}={shlex.quote('' if value is None else str(value))}\n" for name, value in values.items())


def script(path: Path, values: Mapping[str, object]) -> str:
    return f"#!/bin/bash\n{assignments(values)}{path.read_text(encoding='utf-8')}"


def for_stdin(text: str) -> str:
    """For `bash -s`, which would read the whole script from its pipe one byte at a time."""
    return f'eval "$(cat)"\n{text}'


def remote_script(name: str, values: Mapping[str, object] = {}) -> str:
    """A script of the scripts/ folder, with its variables set."""
    return script(SCRIPTS / f"{name}.sh", values)
