"""Files of metrics, as the real trainers have written them and as scripts leave them."""

import json
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuladder.agent.metrics.files import MetricsFile
from gpuladder.agent.metrics.gathering import gathered, usual_files
from gpuladder.core.curves import Metrics, of_all_attempts, thinned
from gpuladder.store import layout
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
