from datetime import UTC, datetime, timedelta

import pytest

from gpuladder import PastRun, SettingsError
from gpuladder.core.credentials import without_keys
from gpuladder.web.run_table import MOST_COLUMNS, RunTable, columns_of, latest_of_each


def run(name, age=0, state="succeeded", metrics=(), **env):
    created = datetime(2026, 12, 1, tzinfo=UTC) - timedelta(hours=age)
    known = {"owner": "ada", "gpu_type": "H100", "gpu_count": 1, "cost": 1, "started_at": None, "ended_at": None}
    return PastRun(
        run_id=f"id{age}", name=name, state=state, env=env, metrics=dict(metrics), created_at=created, **known
    )


RUNS = [
    run("tune-1", 0, metrics={"loss": 0.3, "val loss": 2}, LR="1e-3", DATA="wiki"),
    run("tune-2", 1, "failed", {"loss": None}, LR="0.1", DATA="wiki"),
    run("tune-1", 2, metrics={"loss": 0.2}, LR="1e-3", DATA="wiki"),
    run("issue-1", 3, DATA="big books"),
    run("issue-2", 4, DATA="wiki"),
]


@pytest.mark.parametrize(
    ("query", "state", "sort", "ages"),
    [
        ("", "", "", [0, 1, 2, 3, 4]),
        ("TUNE wiki", "", "-LR", [1, 0, 2]),
        ("loss < 0.25", "", "", [2]),
        ("tune lr=0.001", "", "loss", [2, 0]),
        ('"val loss">=2', "", "", [0]),
        ("DATA='big books'", "", "", [3]),
        ("", "failed", "loss", [1]),
        ("it's .*", "", "", []),
    ],
)
def test_the_search_takes_words_and_tests(query, state, sort, ages):
    assert [it.run_id for it in RunTable(RUNS).select(query, state, sort).runs] == [f"id{age}" for age in ages]


def test_a_test_of_no_column_names_the_nearest():
    with pytest.raises(SettingsError, match=r"The search names 'los'.*loss"):
        RunTable(RUNS).select("los<1", "", "")
    with pytest.raises(SettingsError, match="The order names 'my--sort'"):
        RunTable(RUNS).select("", "", "my--sort")


def test_the_columns_are_the_variables_that_differ_and_a_sorted_one_is_never_left_out():
    assert RunTable(RUNS).select("tune", "", "").variables == {"LR"}
    common = {f"m{number:02}": 1 for number in range(MOST_COLUMNS)}
    runs = [run("a", metrics=common | {"rare": 1, "cost": 2}, owner="x"), run("b", metrics=common)]
    columns = columns_of(runs, frozenset(["owner"]), "-metrics.cost")
    assert columns == {"variables": ["env.owner"], "metrics": [*common, "metrics.cost"], "leftOut": 1}


def test_a_sweep_is_found_by_its_names_and_shown_by_its_latest_runs():
    ((name, members),) = RunTable(RUNS).sweeps.items()
    assert (name, members, latest_of_each(members)) == ("tune", RUNS[:3], RUNS[:2])


@pytest.mark.parametrize("between", ["\n", "\\n", "\n+", "\n-"])
def test_a_private_key_is_masked_whole_and_nothing_after_it(between):
    kind = "RSA PRIVATE KEY-----"
    key = between.join([f"-----BEGIN {kind}", "Ab+/" * 16, "cD09" * 16, "eF==", f"-----END {kind}"])
    assert without_keys(f"a {key} b") == "a [secret] b"
    assert without_keys(f"expected -----BEGIN {kind}\nstep 2") == "expected [secret]\nstep 2"
