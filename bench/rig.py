"""What the measurements share."""

import io
import json
import subprocess
import tarfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import yaml

from sandbox.world import Sandbox

ROUNDS = 5
UP = ("pulumi", "up", "--yes", "--skip-preview", "--non-interactive", "--stack")
DESTROY = ("pulumi", "destroy", "--yes", "--skip-preview", "--non-interactive", "--stack")
POD_CREATES, POD_DELETES = ("podFindAndDeployOnDemand", "createPod"), ("podTerminate", "deletePod")
_OUR_PROCESSES = {
    "gpuladder.cli.start": "command",
    "python-exec": "program",
    "pulumi.dynamic": "provider",
    "/.gpuladder/agent-": "agent",
}


@dataclass(frozen=True)
class Figure:
    measure: str
    value: float
    target: float
    detail: str


def run(box: Sandbox, *command: str, cwd: Path | None = None) -> str:
    result = subprocess.run(command, cwd=cwd or box.project, env=box.env, capture_output=True, text=True, check=False)
    if result.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def timed(box: Sandbox, *command: str, cwd: Path | None = None) -> float:
    start = time.perf_counter()
    run(box, *command, cwd=cwd)
    return time.perf_counter() - start


def api_calls(box: Sandbox, *words: str) -> int:
    before = len(box.state()["calls"])
    run(box, "gpuladder", *words)
    return len(box.state()["calls"]) - before


def unpack_commit(commit: str, folder: Path | str) -> None:
    archive = subprocess.run(["git", "archive", commit], cwd=Path(__file__).parents[1], capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")


@contextmanager
def sampled_memory() -> Iterator[dict[str, float]]:
    """Fills in the peak resident MB of each kind of our Python processes below this one."""
    peaks: dict[str, float] = defaultdict(float)
    done = threading.Event()

    def sample() -> None:
        while not done.wait(0.05):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    program, *words = process.cmdline() or [""]
                    line = " ".join(words) if "python" in program else ""
                    for kind in (name for mark, name in _OUR_PROCESSES.items() if mark in line):
                        peaks[kind] = max(peaks[kind], process.memory_info().rss / 1e6)

    with ThreadPoolExecutor(1) as pool:
        sampling = pool.submit(sample)
        try:
            yield peaks
        finally:
            done.set()
        sampling.result()


def memory_figure(measure: str, peaks: dict[str, float]) -> Figure:
    return Figure(measure, max(peaks.values()), 200, ", ".join(f"{kind} {size:.0f}" for kind, size in peaks.items()))


def new_stack(box: Sandbox, stack: str, **settings: object) -> None:
    run(box, "pulumi", "stack", "init", stack)
    with (box.project / f"Pulumi.{stack}.yaml").open("a") as file:
        yaml.safe_dump({"config": {f"gpuladder:{key}": str(value) for key, value in settings.items()}}, file)


def checkout_with_files(box: Sandbox, files: int) -> Path:
    """A clone of the sample repository with so many more files committed. Commands typed in it find the project."""
    run(box, "git", "clone", "-q", str(box.repository), str(code := box.home / "code"))
    for number in range(files):
        (code / f"part{number % 100}").mkdir(exist_ok=True)
        (code / f"part{number % 100}" / f"file{number}.py").write_text(f"VALUE = {number}\n" * 100)
    run(box, "git", "add", "-A", cwd=code)
    who = ("-c", "user.name=bench", "-c", "user.email=bench@example.invalid")
    run(box, "git", *who, "commit", "-q", "--allow-empty", "-m", "files", cwd=code)
    box.env["GPULADDER_PROJECT"] = str(box.project)
    return code


class Copier:
    """Makes many stacks cheaply: copies of one real stack's state, each with a seeded pod of its own."""

    def __init__(self, box: Sandbox) -> None:
        self._folder = box.root / "state" / ".pulumi" / "stacks" / "gpuladder"
        new_stack(box, "issue-999999", lanes="runpod")
        run(box, *UP, "issue-999999")
        (self._pod,) = box.state()["machines"]
        self._state = (self._folder / "issue-999999.json").read_text()
        run(box, *DESTROY, "issue-999999")
        run(box, "pulumi", "stack", "rm", "--yes", "issue-999999")

    def copy(self, issue: int) -> dict[str, Any]:
        """Returns the pod to seed."""

        def renamed(text: str) -> str:
            text = text.replace(self._pod["marker"]["GPULADDER_TOKEN"], f"{issue:032x}")
            return text.replace("issue-999999", f"issue-{issue}").replace(self._pod["id"], f"pod{issue}")

        (self._folder / f"issue-{issue}.json").write_text(renamed(self._state))
        return {
            "name": f"epm-issue-{issue}",
            "id": f"pod{issue}",
            "env": json.loads(renamed(json.dumps(self._pod["marker"]))),
        }
