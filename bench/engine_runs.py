"""`up`, `up` with no change and `destroy` against the floor; and peak memory."""

import json
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from bench.rig import DESTROY, ROUNDS, UP, Figure, memory_figure, new_stack, run, sampled_memory, timed
from gpuladder.api.sandbox import open_sandbox
from sandbox.world import Sandbox

PHASES = {"up to ready": UP, "up with no change": UP, "destroy": DESTROY}
TO_READY = {"runpod": 1.3, "gcp": 1.2}


def against_the_floor() -> Iterator[Figure]:
    for lane in ("runpod", "gcp"):
        with open_sandbox() as box:
            floor = _floor(box, lane)
            seconds: dict[tuple[str, Path], list[float]] = defaultdict(list)
            for turn in range(1, ROUNDS + 1):
                stack = f"issue-{turn}"
                new_stack(box, stack, lanes=lane)
                run(box, "pulumi", "stack", "init", stack, cwd=floor)
                for phase, command in PHASES.items():
                    for folder in (floor, box.project):
                        seconds[phase, folder].append(timed(box, *command, stack, cwd=folder))
            for phase in PHASES:
                target = TO_READY[lane] if phase == "up to ready" else 1.25
                ours, bare = median(seconds[phase, box.project]), median(seconds[phase, floor])
                yield Figure(f"{phase}, {lane}", ours / bare, target, f"{ours:.2f} s against {bare:.2f} s")


def peak_memory() -> Iterator[Figure]:
    """Sampled apart from the timings, which sampling would disturb. Ours are the Python processes."""
    with open_sandbox() as box, sampled_memory() as peaks:
        for words in (["provision", "1"], ["list"], ["terminate", "1", "--yes"]):
            run(box, "gpuladder", *words)
    yield memory_figure("peak memory, MB", peaks)


def _floor(box: Sandbox, lane: str) -> Path:
    """A project of its own, whose commands go to a machine that is already there."""
    outputs = json.loads(_standing_machine(box, lane))
    (machine,) = box.state()["machines"]
    key = next(box.home.rglob("ssh/*/key")).read_text()
    folder = box.root / "floor"
    folder.mkdir()
    (folder / ".venv").symlink_to((box.project / ".venv").resolve())
    (folder / "Pulumi.yaml").write_text("name: floor\nruntime: {name: python, options: {virtualenv: .venv}}\n")
    shutil.copy(Path(__file__).with_name("floor_program.py"), folder / "__main__.py")
    instance = f"projects/{box.env['GOOGLE_PROJECT']}/zones/{machine.get('zone')}/instances/{machine['name']}"
    connection = {name: outputs[name] for name in ("host", "port", "user")} | {"private_key": key}
    (folder / "target.json").write_text(json.dumps({"connection": connection, "instance": lane == "gcp" and instance}))
    return folder


def _standing_machine(box: Sandbox, lane: str) -> str:
    new_stack(box, "issue-100", lanes=lane, watchdogSeconds=60)
    return run(box, "gpuladder", "provision", "100", "--no-bootstrap", "--json")
