"""Scripts are real files; data reaches them as quoted variables, never by formatting their text."""

import shlex
from collections.abc import Mapping
from pathlib import Path


def assignments(values: Mapping[str, object]) -> str:
    return "".join(f"{name}={shlex.quote('' if value is None else str(value))}\n" for name, value in values.items())


def script(path: Path, values: Mapping[str, object]) -> str:
    return f"#!/bin/bash\n{assignments(values)}{path.read_text(encoding='utf-8')}"
