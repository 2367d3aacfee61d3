"""`history` against DVC and MLflow, on S3 as runs add up, and reading TensorBoard's files against TensorBoard."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from platformdirs import user_cache_path

from bench import history_peers
from bench.history_peers import CURVES, metrics_of, variables_of
from bench.making import PEERS, installed
from bench.rig import ROUNDS, Figure, new_stack, run, timed
from bench.store_rig import StoreRig, open_store_rig
from gpuladder.api.sandbox import open_sandbox
from gpuladder.core.curves import Curves, Metrics
from gpuladder.core.names import new_id
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import to_json
from gpuladder.store import layout
from gpuladder.store.access import StoreAccess
from gpuladder.store.records import RunRecords
from gpuladder.store.runs import RunStore
from gpuladder.store.workers import for_each
from sandbox.world import Sandbox
from tests.support import s3

RUNS, POINTS = 1000, 1_000_000
_TRACKERS = ("mlflow==3.18.0", "tensorboard==2.22.0")
_FIXTURES = user_cache_path("gpuladder") / "history-fixtures"
_PEERS_ENV = {
    "DVC_NO_ANALYTICS": "1",
    "DVC_SITE_CACHE_DIR": str(_FIXTURES / "dvc-site"),
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
}
_OUR_CALLS = """
import sys, time, gpuladder
project = gpuladder.Project.open()
for _ in range(int(sys.argv[1])):
    began = time.perf_counter()
    print(len(project.history().rows()), time.perf_counter() - began)
"""
# As the agent does it. The peak is VmHWM, since ru_maxrss would have that of the parent too.
_OUR_READER = """
import json, re, sys, time
from pathlib import Path
from gpuladder.agent.metrics.files import MetricsFile
from gpuladder.agent.metrics.gathering import gathered, usual_files
top, began = Path(sys.argv[1]), time.perf_counter()
files = {name: MetricsFile(top / name) for name in usual_files(top, 0)}
for file in files.values():
    file.read(is_last=True)
lasts = {name: points[-1] for name, points in gathered(files)[0].items()}
peak = int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024
print(json.dumps([time.perf_counter() - began, lasts, peak]))
"""


def against_the_trackers() -> Iterator[Figure]:
    dvc, python = installed("peers", PEERS) / "dvc", installed("trackers", _TRACKERS) / "python"
    experiments, database = _fixture(dvc.with_name("python"), "fill_dvc", RUNS), _fixture(python, "fill_mlflow", RUNS)
    search = (str(python), "-P", history_peers.__file__, "search_mlflow", str(database))
    with open_sandbox() as box:
        box.env |= _PEERS_ENV
        fill_with_runs(box, RUNS)
        shutil.rmtree(experiments / ".dvc" / "tmp" / "exps", ignore_errors=True)
        commands = [
            partial(timed, box, "gpuladder", "history"),
            partial(timed, box, str(dvc), "exp", "show", "--no-pager", cwd=experiments),
        ]
        our_first, their_first = (command() for command in commands)
        _require_rows(run(box, "gpuladder", "history"), RUNS)
        _require_rows(run(box, str(dvc), "exp", "show", "--csv", cwd=experiments), RUNS)
        commands.append(partial(timed, box, *search, "1"))
        ours, of_dvc, of_mlflow = map(median, zip(*([it() for it in commands] for _ in range(ROUNDS)), strict=True))
        our_call, their_call = (
            _seconds_of_a_call(run(box, *it, str(ROUNDS + 1))) for it in ((sys.executable, "-c", _OUR_CALLS), search)
        )
    yield _ratio("`history` of 1,000 runs, against `dvc exp show`", ours, of_dvc, 0.2)
    yield _ratio("the same the first time, when neither has noted anything", our_first, their_first, 0.2)
    yield _ratio("`history` of 1,000 runs, against a script that calls MLflow's `search_runs`", ours, of_mlflow, 1)
    yield _ratio("the calls alone, `Project.history` against `search_runs`", our_call, their_call, 1)


def with_nothing_new() -> Iterator[Figure]:
    with open_store_rig() as rig, open_sandbox() as other:
        boxes, firsts = {RUNS: rig.box, 10 * RUNS: other}, []
        for count, box in boxes.items():
            fill_with_runs(box, count, rig if box is rig.box else StoreRig(box, rig.port))
            firsts.append(timed(box, "gpuladder", "history"))
            _require_rows(run(box, "gpuladder", "history"), count)
        rounds = [[timed(box, "gpuladder", "history") for box in boxes.values()] for _ in range(3 * ROUNDS)]
    few, many = map(median, zip(*rounds, strict=True))
    figure = _ratio("`history` on S3 with nothing new, 10,000 runs against 1,000", many, few, 2)
    yield replace(figure, detail=f"{figure.detail}; the first time, {firsts[1]:.0f} s against {firsts[0]:.0f} s")


def a_million_points() -> Iterator[Figure]:
    folder = str(_fixture(python := installed("trackers", _TRACKERS) / "python", "write_events", POINTS))
    readers = (
        (sys.executable, "-c", _OUR_READER, folder),
        (python, "-P", history_peers.__file__, "read_events", folder, "0"),
    )
    rounds = [[json.loads(subprocess.check_output(it)) for it in readers] for _ in range(3)]
    if any(ours[1] != theirs[1] or len(ours[1]) != CURVES for ours, theirs in rounds):
        raise SystemExit("The two readers have not found the same last points.")
    ours, theirs = (median(it[0] for it in side) for side in zip(*rounds, strict=True))
    yield _ratio("a million points from TensorBoard's files, against its own reader", ours, theirs, 1)
    yield Figure("its peak memory, MB", max(it[0][2] for it in rounds) / 1e6, 200, "")


def fill_with_runs(box: Sandbox, count: int, rig: StoreRig | None = None) -> None:
    """One real run, and copies of it with other variables and metrics. With a rig, its bucket is their `results`."""
    results = {"results": rig.results().replace("?", f"-{count}?")} if rig else {}
    new_stack(box, "tune", lanes="runpod", **results)
    flags = [word for name, value in variables_of(0).items() for word in ("--env", f"{name}={value}")]
    command = f"echo '{json.dumps(metrics_of(0))}' >metrics.json"
    run_id = json.loads(run(box, "gpuladder", "run", "tune", "--json", *flags, "--", command))["runId"]
    folder = StoreAccess((box.root / "state" / ".pulumi" / "gpuladder-runs").as_uri())
    real = RunStore(folder, "").read(run_id)
    assert real is not None
    bucket = None
    if rig:
        key = {"access_key_id": s3.KEY, "secret_access_key": s3.SECRET, "endpoint": f"http://127.0.0.1:{rig.port}"}
        bucket = RunStore(StoreAccess(results["results"].partition("?")[0], key), real.project)
    records = RunRecords(RunStore(folder, real.project), bucket)
    manifest = records.deciding.files_of(real).get(layout.manifest(1))
    assert manifest is not None

    def add_a_copy(number: int) -> None:
        assert real.job is not None
        copy = RunHistory.model_validate_json(
            real.model_dump_json().replace(run_id, new := new_id(real.created - number))
        )
        job = real.job.model_copy(update={"env": variables_of(number)})
        records.begin(copy := copy.replace(name=f"tune-{number}", job=job, created=real.created - number), 0)
        last = metrics_of(number)
        curves: Curves = {name: [(step, value + 100 - step) for step in range(1, 101)] for name, value in last.items()}
        files = records.deciding.files_of(copy)
        files.create(layout.manifest(1), manifest.replace(run_id.encode(), new.encode()))
        files.create(layout.metrics(1), to_json(Metrics(curves, dict(last))))

    for_each(range(1, count), add_a_copy, 8)


def _ratio(measure: str, ours: float, theirs: float, target: float) -> Figure:
    return Figure(measure, ours / theirs, target, f"{ours:.3g} s against {theirs:.3g} s")


def _require_rows(printed: str, count: int) -> None:
    if (found := sum("tune" in line for line in printed.splitlines())) != count:
        raise SystemExit(f"{found} runs were listed, of {count}.")


def _seconds_of_a_call(printed: str) -> float:
    """The first call of each side imports, and is left out."""
    calls = [line.split() for line in printed.splitlines()]
    if {int(found) for found, _ in calls} != {RUNS}:
        raise SystemExit(f"Not every call has found {RUNS} runs: {printed}")
    return median(float(seconds) for _, seconds in calls[1:])


def _fixture(python: Path, task: str, count: int) -> Path:
    """It is kept for the next time, since DVC's takes long to make."""
    if not (whole := (folder := _FIXTURES / task).with_suffix(".whole")).exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        command = [python, "-P", history_peers.__file__, task, folder, str(count)]
        subprocess.run(list(map(str, command)), cwd=folder, env=os.environ | _PEERS_ENV, stdout=sys.stderr, check=True)
        whole.touch()
    return folder
