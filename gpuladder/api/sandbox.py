"""`gpuladder sandbox`: a throwaway project, wired to the stand-ins."""

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuladder.core.errors import SettingsError
from gpuladder.engine.binary import find_engine
from gpuladder.engine.project import write_project
from sandbox.scenario import Scenario, ScenarioError, load_scenario
from sandbox.world import Sandbox


def real_plugins() -> Path | None:
    named = os.environ.get("GPULADDER_REAL_PLUGINS")
    return Path(named).expanduser().resolve() if named else None


@contextmanager
def open_sandbox(scenario: Scenario | None = None) -> Iterator[Sandbox]:
    engine = find_engine()
    with Sandbox(scenario, real_plugins=real_plugins()) as box:
        write_project(box.project, box.defaults)
        (box.bin / "pulumi").symlink_to(engine)
        command = box.bin / "gpuladder"
        command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m gpuladder.cli.main "$@"\n', "utf-8")
        command.chmod(0o755)
        yield box


def run_in_sandbox(scenario: Path | None, command: list[str]) -> int:
    try:
        loaded = load_scenario(scenario) if scenario else None
    except ScenarioError as error:
        raise SettingsError(str(error)) from None
    with open_sandbox(loaded) as box:
        if not command:
            print("Nothing here is billed. Try `gpuladder provision --issue 156`; leave with `exit`.", file=sys.stderr)
        try:
            child = subprocess.Popen(command or [os.environ.get("SHELL", "sh")], cwd=box.project, env=box.env)
        except OSError as error:
            print(f"gpuladder: cannot run {error.filename}: {error.strerror}", file=sys.stderr)
            return 127
        # The terminal sends Ctrl-C to the command itself. The stand-ins must outlive it, and then be cleared away.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for ending in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(ending, lambda number, _: child.send_signal(number))
        status = child.wait()
    return status if status >= 0 else 128 - status
