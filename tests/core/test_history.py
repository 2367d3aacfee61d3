"""Choosing and ordering past runs, and showing them."""

import pytest

from gpuladder.cli.history_views import chart, print_csv
from gpuladder.cli.views import as_text
from gpuladder.core.errors import SettingsError
from gpuladder.core.expiry import utc
from gpuladder.core.history import History, PastRun, chosen, columns_in


def past(number, env, **metrics):
    times = {"created_at": utc(number), "started_at": utc(number), "ended_at": utc(9)}
    about = {"owner": "me", "state": "succeeded", "gpu_type": "L4", "gpu_count": 1, "cost": number}
    return PastRun(run_id=str(number), name="a", env=env | {"SAME": "x"}, metrics=metrics, **about, **times)


RUNS = [past(1, {"LR": "1e-4"}, loss=0.5), past(2, {"LR": "0.01"}, loss=None), past(3, {"LR": "auto"}, loss=0.1)]
RUNS.append(past(4, {}))


@pytest.mark.parametrize(
    ("where", "sort", "order"),
    [
        ((), None, "4321"),
        ((), "loss", "3142"),
        ((), "-Loss", "1342"),
        ((), "LR", "1234"),
        ((), "seconds", "4321"),
        (("LR=0.0001",), None, "1"),
        (("loss < 0.5",), None, "3"),
        (("LR!=auto", "cost>=2"), "cost", "24"),
    ],
)
def test_runs_are_chosen_and_ordered(where, sort, order):
    assert "".join(run.run_id for run in chosen(RUNS, where, sort)) == order


@pytest.mark.parametrize(("where", "sort", "words"), [((), "lsos", "'loss'"), (("loss",), None, "Write it as")])
def test_a_typo_is_refused(where, sort, words):
    with pytest.raises(SettingsError, match=words):
        chosen(RUNS, where, sort)


def test_only_the_variables_that_differ_are_shown():
    assert History(runs=tuple(RUNS)).differing_variables() == ["LR"]


def test_in_csv_a_formula_stays_text_and_a_number_a_number(capsys):
    print_csv(History(runs=(past(1, {"A": "=1+1", "B": "-1e-4", "name": "@x"}, **{"+m": -2}),)))
    header, row = capsys.readouterr().out.splitlines()
    assert (header.split(",")[10:], row.split(",")[10:]) == (
        ["A", "B", "env.name", "SAME", "'+m"],
        ["'=1+1", "-1e-4", "'@x", "x", "-2.0"],
    )


def test_a_chart_shows_one_spike_among_many_steps_and_a_nan():
    top, *_, axis, _ = chart([(step, {500: 9, 999: None}.get(step, 1)) for step in range(1000)], "step")
    assert (top.split("|")[0].strip(), top.count("*"), axis[-2:]) == ("9", 1, "-x")


def test_the_metrics_that_were_asked_for_are_in_the_table_however_many_there_are():
    runs = (past(1, {}, **dict.fromkeys("abcdefghij", 1)),)
    table, _ = as_text(History(runs=runs, asked_for=columns_in(["I<2"], "-j")))
    assert "".join(table.header[3:-3]) == "ijabcd"
