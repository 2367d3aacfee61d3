"""A throwaway project that is wired to the stand-ins for the clouds. It needs the `sandbox` extra."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuladder.core.errors import SettingsError
from gpuladder.engine.binary import find_engine
from gpuladder.engine.project_setup import write_project
from sandbox.scenario import Scenario, ScenarioError, load_scenario
from sandbox.world import Sandbox


def real_plugins() -> Path | None:
    named = os.environ.get("GPULADDER_REAL_PLUGINS")
    return Path(named).expanduser().resolve() if named else None


@contextmanager
def open_sandbox(scenario: Scenario | Path | None = None) -> Iterator[Sandbox]:
    """Its `project` is the folder, and its `env` the environment in which commands reach only the stand-ins."""
    try:
        scenario = load_scenario(scenario) if isinstance(scenario, Path) else scenario
    except ScenarioError as error:
        raise SettingsError(str(error)) from None
    engine = find_engine()
    with Sandbox(scenario, real_plugins=real_plugins()) as box:
        write_project(box.project, box.defaults)
        (box.bin / "pulumi").symlink_to(engine)
        command = box.bin / "gpuladder"
        command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m gpuladder.cli.start "$@"\n', "utf-8")
        command.chmod(0o755)
        yield box
