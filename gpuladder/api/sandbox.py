"""A throwaway project that is wired to the stand-ins for the clouds. It needs the `sandbox` extra."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from gpuladder.core.errors import GpuladderError, SettingsError
from gpuladder.engine.binary import find_engine
from gpuladder.engine.project_setup import write_project
from sandbox.scenario import Scenario, ScenarioError, load_scenario
from sandbox.world import Sandbox


def real_plugins() -> Path | None:
    named = os.environ.get("GPULADDER_REAL_PLUGINS")
    return Path(named).expanduser().resolve() if named else None


@contextmanager
def open_sandbox(scenario: Scenario | Path | None = None, *, root: Path | None = None) -> Iterator[Sandbox]:
    """Its `project` is the folder, and its `env` the environment in which commands reach only the stand-ins."""
    try:
        scenario = load_scenario(scenario) if isinstance(scenario, Path) else scenario
    except ScenarioError as error:
        raise SettingsError(str(error)) from None
    engine = find_engine()
    with Sandbox(scenario, root=root, real_plugins=real_plugins()) as box:
        write_project(box.project, box.defaults)
        (box.bin / "pulumi").symlink_to(engine)
        command = box.bin / "gpuladder"
        command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m gpuladder.cli.start "$@"\n', "utf-8")
        command.chmod(0o755)
        yield box


def fill_with_runs(box: Sandbox, say: Callable[[str], object]) -> Path:
    """Makes real runs of a small training: a sweep and its report, one that fails, and one that goes on for hours.

    Returns the checkout that they were made from. `box.env` then names the project, so commands work there."""
    code = box.home / "spirals"
    shutil.copytree(str(files("sandbox") / "spirals"), code, ignore=shutil.ignore_patterns("__pycache__"))
    box.env["GPULADDER_PROJECT"] = str(box.project)
    # With no `repo`, a run gets the checkout that it is typed in.
    (box.project / "Pulumi.yaml").unlink()
    write_project(box.project, {key: value for key, value in box.defaults.items() if key != "repo"})

    def run(line: str, *, fails: bool = False) -> None:
        if line.startswith("gpuladder"):
            say(f"$ {line}")
        done = subprocess.run(shlex.split(line), cwd=code, env=box.env, capture_output=True, text=True, check=False)
        if bool(done.returncode) != fails:
            raise GpuladderError(f"`{line}` exited with {done.returncode}:\n{done.stdout}{done.stderr}")

    run("git init --quiet --initial-branch main")
    run("git add .")
    run("git -c user.name=sandbox -c user.email=sandbox@localhost commit --quiet --message 'Learn two spirals'")
    run("gpuladder make")
    # This edit gives `diff` a patch to show, and makes the report stale.
    with (code / "report.py").open("a") as file:
        file.write('print("That is the best of", len(members))\n')
    on_a_gpu = "--intent capture-7b --linger 1h --input points.json=run://data/points.json --output out"
    run(f"gpuladder run typo {on_a_gpu} --env LR=O.1 -- python3 train.py", fails=True)
    run(f"gpuladder run long {on_a_gpu} --env LR=0.01 --env EPOCHS=20000 --env PAUSE=1 --detach -- python3 train.py")
    return code
