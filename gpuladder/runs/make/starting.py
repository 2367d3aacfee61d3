"""`init` gives a checkout its first job file, and the schema that editors check it by."""

import json
from collections.abc import Sequence
from pathlib import Path

from gpuladder.config.job_file import SCHEMA_NAME
from gpuladder.config.job_file_place import FILE_NAMES
from gpuladder.config.job_schema import job_schema
from gpuladder.core.reporter import Reporter
from gpuladder.lanes.settings import Settings
from gpuladder.local.starting_file import has_scripts, starting_file
from gpuladder.machines.code_choice import checkout_at


def schema_text() -> str:
    return json.dumps(job_schema(Settings), indent=1) + "\n"


def write_starting_file(folders: Sequence[Path], reporter: Reporter) -> bool:
    """Into the first that has scripts, of those that are in a checkout and their checkouts' tops.

    Returns whether it has written one."""
    places = list[Path]()
    for folder in (it.expanduser().resolve() for it in folders):
        if checkout := checkout_at(folder):
            places += [folder, checkout.top]
    if any((place / name).exists() for place in places for name in FILE_NAMES):
        return False
    if folder_with_scripts := next(filter(has_scripts, places), None):
        (path := folder_with_scripts / FILE_NAMES[0]).write_text(starting_file(folder_with_scripts), "utf-8")
        path.with_name(SCHEMA_NAME).write_text(schema_text(), "utf-8")
        reporter.say(
            f"Wrote {path}, with its schema, to start from. `gpuladder make --dry-run` says what it would run."
        )
    return bool(folder_with_scripts)
