"""Files of metrics, as the real trainers have written them and as scripts leave them."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.folder import RunFolder
from gpuladder.agent.metrics import watching
from gpuladder.agent.metrics.files import MetricsFile
from gpuladder.agent.metrics.gathering import gathered, usual_files
from gpuladder.agent.outputs import Collector
from gpuladder.core.curves import Metrics, of_all_attempts, thinned
from gpuladder.core.run_record import AttemptRecord, Manifest, SavedFile, to_json
from gpuladder.runs.history.of_format_1 import metrics_in_the_store
from gpuladder.store import layout
from gpuladder.store.access import StoreAccess
from gpuladder.store.objects import Store
from tests.support.sshd import wait_until

RECORDED = Path(__file__).with_name("recorded_metrics")
EXPECTED = json.loads((RECORDED / "expected.json").read_text())


def read_folder(top):
    files = {name: MetricsFile(top / name) for name in usual_files(top, 0)}
    assert all([file.read(is_last=True) and not file.problem for file in files.values()])  # noqa: C419
    return gathered(files)


def read(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    (file := MetricsFile(path)).read(is_last=True)
    return file


@pytest.mark.parametrize("trainer", EXPECTED)
def test_the_curves_are_what_the_real_trainer_has_logged(trainer, tmp_path):
    shutil.copytree(RECORDED / trainer, tmp_path, dirs_exist_ok=True)
    for number, path in enumerate(sorted(tmp_path.rglob("*.*")), 1):
        os.utime(path, (number, number))
    curves, last = read_folder(tmp_path)
    assert {name: [list(it) for it in curves[name]] for name in EXPECTED[trainer]} == EXPECTED[trainer]
    assert all(last[name] == points[-1][1] for name, points in EXPECTED[trainer].items())
    assert not {"note", "weights", "step"} & last.keys()


@pytest.mark.parametrize("name", ["tensorboard/events.out.tfevents.1.host", "lightning/*/*/metrics.csv"])
def test_a_file_that_is_read_at_every_byte_gives_the_same(name, tmp_path):
    (source,) = RECORDED.glob(name)
    content, file = source.read_bytes(), MetricsFile(path := tmp_path / source.name)
    for size in range(len(content) + 1):
        path.write_bytes(content[:size])
        file.read()
        assert not file.problem
    assert file.series.curves == read(path, content).series.curves != {}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "step,loss,note\n1,0.5,x\n2,,y\n2,9,y\n2,nan,y\n3,0.25,z"),
        ("a.csv", '\ufeff"Step"; loss\r\n1;0,5\r\n\r\n2;NaN\r\n3;"0,25"\r\n'),
        ("a.tsv", "loss\tepoch\n0.5\t1\n7\t2\n7\t3\nloss\tepoch\ninf\t2\n0.25\t3\n0.1"),
        ("a.csv", "step,loss\r1,0.5\r2,nan\r3,0.25\r"),
        ("a.csv", 'step,note,loss\n1,"two\n\n# lines",0.5\n2,5" disk,nan\n3,,0.25\n4,"torn'),
        ("a.csv", "# seed 1\nsep=;\nMy run;\nseed;42\n\nstep;loss;note\n1;0,5;a, b, c, d\n2;nan;\n3;0,25;\n"),
        ("a.csv", "step,loss\n1,0.5\nstep,note,loss\n2,x,nan\n,,\n3,y,0.25\n"),
        ("a.csv", "Step,Metric,Value\n1,loss,0.5\n2,loss,nan\n3,loss,0.25\n"),
        ("a.csv", ",loss\n0,np.float32(0.5)\n1,\"tensor(nan, device='cuda:0')\"\n2,0.25%\n"),
        ("a.csv", "Global Step,loss\nstart,none\n1,0.5\n2,nan\n3,0.25\n"),
        ("a.jsonl", '# seed 1\r{"loss": 0.5}\r{"loss": NaN}\r{"loss": 0.25}'),
        ("a.jsonl", '{"loss": 0.5}\n{"loss": NaN, "ok": true}\n{"loss": "0.25"}\n{"loss": 0.1'),
        ("a.json", '{"step": 1, "loss": 0.5}\n{"step": 2, "loss": Infinity}\n{"step": 3, "loss": 0.25}\n'),
        ("a.json", '{"loss": [0.5, NaN, 0.25], "name": "x"}'),
        ("a.json", '[{"loss": 0.5}, {"loss": NaN}, {"loss": 0.25}]'.encode("utf-16")),
        ("loss.json", "[0.5, NaN, 0.25]"),
    ],
)
def test_what_is_ordinary_gives_the_same_curve(tmp_path, name, content):
    file = read(tmp_path / name, content)
    assert (file.series.curves, file.problem) == ({"loss": [(1, 0.5), (2, None), (3, 0.25)]}, "")


@pytest.mark.parametrize(
    ("name", "content", "why"),
    [
        ("a.json", '{"loss": ', "not valid JSON"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.json", json.dumps(dict.fromkeys(map(str, range(300)), 1)), "more than 200"),
        ("a.jsonl", 'words\n{"loss": 1}\n', "1 of its lines"),
        ("a.csv", 'step,loss\n1,2\n"1,300",1\n', "line 3, which has a number with separators for step"),
        ("a.csv", "1,0.5\n2,0.25\n", "no names above it"),
        ("a.csv", 'step,loss\n1,"2\n2,1\n', "line 2 has a quote that is not closed"),
        ("a.csv", "x" * (1 << 21), "over 1 MiB"),
        ("events.out.tfevents.1", "not an event file", "damaged at byte 0"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, content, why):
    assert why in read(tmp_path / name, content).problem


def test_a_file_that_is_written_anew_is_read_anew(tmp_path):
    file = read(path := tmp_path / "metrics.csv", "step,loss\n1,5\n")
    path.write_text("step,acc,loss\n1,,4\n2,0.5,\n")
    assert (file.read(), file.series.curves) == (True, {"loss": [(1, 4)], "acc": [(2, 0.5)]})


def test_restarts_make_one_curve_and_other_folders_make_two(tmp_path):
    rows = {"logs/version_0": "1,9\n2,8\n3,7", "logs/version_1": "3,6\n4,5", "val": "4,1", ".venv": "1,1"}
    for number, (folder, text) in enumerate(rows.items(), 1):
        (path := tmp_path / folder / "metrics.csv").parent.mkdir(parents=True)
        path.write_text(f"step,loss\n{text}\n")
        os.utime(path, (number, number))
    whole = [(1, 9), (2, 8), (3, 6), (4, 5)]
    assert read_folder(tmp_path)[0] == {"logs/metrics/loss": whole, "val/metrics/loss": [(4, 1)]}
    attempts = [Metrics({"loss": [(1, 9), (2, 8), (3, 7)]}, {"loss": 7}), Metrics({"loss": whole[2:]}, {"loss": 5})]
    assert of_all_attempts(attempts) == Metrics({"loss": whole}, {"loss": 5})


@given(st.lists(st.floats(allow_nan=False) | st.none(), min_size=1, max_size=200), st.integers(5, 30))
def test_thinning_keeps_the_ends_the_extremes_and_that_there_was_a_nan(values, most):
    kept, finite = thinned(points := list(enumerate(values)), most), [it for it in values if it is not None]
    assert (len(kept) <= most, kept[0], kept[-1]) == (True, points[0], points[-1])
    assert kept == [it for it in points if it in kept]
    assert {*sorted(finite)[:1], *sorted(finite)[-1:], *{None} & {*values}} <= {value for _, value in kept}


def test_a_long_file_keeps_its_spikes_in_little_memory(tmp_path):
    rows = "".join(f"{step},{step if step % 7001 == 0 else step % 2}\n" for step in range(30_000))
    points = read(tmp_path / "a.csv", f"step,loss\n{rows}").series.curves["loss"]
    assert (len(points) <= 3000, [step for step, value in points if value > 1]) == (True, [7001, 14002, 21003, 28004])


def test_the_machine_reads_them_as_the_command_runs_and_saves_them_with_no_secret(machine):
    (machine.checkout / "old_metrics.json").write_text('{"old": 1}')
    os.utime(machine.checkout / "old_metrics.json", (1, 1))
    line = (
        "printf 'step,loss,hunter22\\n1,5,1\\n' >log.csv; until [ -e go ]; do sleep 0.1; done; printf 2,4,1 >>log.csv"
    )
    machine.start(f"{line}; echo {{ >results.json", masks=["hunter22"])
    seen = {}

    def has_some():
        list(machine.remote.read_log({}, lambda *_: None, follow_seconds=0, on_metrics=seen.__setitem__))
        return seen

    wait_until(has_some, lambda: "no metrics came", 30)
    assert Metrics.from_json(seen[1]).last == {"loss": 5, "[secret]": 1}
    (machine.checkout / "go").touch()
    assert machine.finish().state == "succeeded"
    saved = Metrics.from_json(Store(machine.access, "runs/r1").get(layout.metrics(1)))
    assert (saved.curves["loss"], saved.unread) == ([(1, 5), (2, 4)], {"results.json": "it is not valid JSON"})


def test_it_samples_the_runs_own_gpus_and_its_cost_and_goes_on_after_a_restart(machine, monkeypatch):
    (machine.root / "gpus").write_text("3,H100,81559,0\n")
    for index, use in enumerate(("80000 100", "2048 90", "10240 50")):
        (machine.root / f"gpu-{index}").write_text(f"{use}\n")
    monkeypatch.setenv("PATH", machine.env["PATH"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
    for name in ("_LOOK_SECONDS", "_SAMPLE_SECONDS", "_PAUSE_FACTOR"):
        monkeypatch.setattr(watching, name, 0.01)
    (folder := RunFolder(machine.workspace, "r1")).prepare_for_attempt()
    watching.note_the_start(folder)
    # It was handed to a machine that had been up for long, and has had its folder for an hour.
    costs = {"earlier_cost": 5, "cost_per_hour": 2, "billed_from": 1, "is_bootstrapped": False}
    job = Assignment("r1", "r1", 1, 1, "true", checkout=str(machine.checkout), machine_gpus=3, **costs)

    def samples_after(seconds):
        times = {"taken_at": time.time() - 3600, "started_at": time.time() - seconds}
        folder.write("record.json", to_json(AttemptRecord("r1", 1, traffic_dollars=0.5, **times)))
        before = folder.read("attempt-1.metrics")
        watcher = watching.MetricsWatcher(folder, job, Collector(machine.workspace, machine.checkout), 1)
        wait_until(lambda: folder.read("attempt-1.metrics") != before, lambda: "no sample came", 30)
        watcher.finish(30)
        return Metrics.from_json(folder.read("attempt-1.metrics")).machine

    samples_after(100)
    curves = samples_after(200)
    assert {name: points[-1][1] for name, points in curves.items()} == pytest.approx(
        {"GPU use, %": 70, "GPU memory, GB": 10, "cost, $": 7.5}, abs=0.05
    )
    assert {seconds // 100 for seconds, _ in curves["GPU use, %"]} == {1, 2}


def test_a_run_of_the_release_has_the_metrics_that_are_among_its_outputs(tmp_path):
    store, files = Store(StoreAccess(tmp_path.as_uri()), "tune/r1"), []
    written = {f"logs/version_{n}/metrics.csv": f"step,loss\n{n},{n}\n11,{n}\n" for n in (10, 9)}
    for name, text in (written | {"out/results.json": '{"f1": 1}', "log.json": "{", "config.json": "[1]"}).items():
        files.append(SavedFile(name, len(text), store.put(layout.output_by_name(1, name), text.encode())))
    found = metrics_in_the_store(store, Manifest(AttemptRecord("r1", 1), files[0], files, "", {}, 0, format=1))
    assert (found.curves, found.last["f1"]) == ({"loss": [(9, 9), (10, 10), (11, 10)]}, 1)
    assert found.unread == {"log.json": "it is not valid JSON"}
