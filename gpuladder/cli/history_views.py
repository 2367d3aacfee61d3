"""Past runs as text for a person, and as CSV."""

import csv
import re
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime

from gpuladder.cli.views import Folded, Part, Styled, Table, as_text
from gpuladder.core.curves import Point
from gpuladder.core.gpus import gpus_text
from gpuladder.core.history import History, PastRun, RunDetails, Value
from gpuladder.core.tables import attempts_table, counted, dollars, group_text, on_nodes, time_taken

_MOST_METRICS, _MOST_CURVES, _MOST_CELL = 6, 12, 40
_WIDTH, _HEIGHT = 60, 6
# What trainers log beside the numbers that a run is judged by.
_ASIDE = re.compile(r"(?i)(^|[/_])(epoch|runtime|per_second|flos|learning_rate|lr|grad_norm|time)$")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def print_csv(found: History) -> None:
    rows = found.rows()
    columns, writer = list(dict.fromkeys(name for row in rows for name in row)), csv.writer(sys.stdout)
    writer.writerows([map(_csv_cell, columns), *([_csv_cell(row.get(name)) for name in columns] for row in rows)])


@as_text.register
def _history(found: History) -> Iterator[Part]:
    if not found.runs:
        yield "No runs. `gpuladder run -- COMMAND` or `gpuladder make` starts one."
        return
    variables, names = found.differing_variables(), dict.fromkeys(name for run in found.runs for name in run.metrics)
    asked = {it.casefold().removeprefix("metrics.") for it in found.asked_for}
    metrics = sorted(_by_interest(list(names)), key=lambda name: name.casefold() not in asked)[:_MOST_METRICS]

    def cells(run: PastRun) -> list[str]:
        own = [_plain(run.env.get(it, "-"), _MOST_CELL) for it in variables]
        own += [_number(run.metrics[it]) if it in run.metrics else "-" for it in metrics]
        return [run.run_id, run.name, run.state, *own, _gpus(run), time_taken(run.seconds), f"~{dollars(run.cost)}"]

    header = ("run", "name", "state", *(_plain(it, _MOST_CELL) for it in (*variables, *metrics)), "GPU", "time", "cost")
    yield Table(header, [cells(run) for run in found.runs])
    if len(names) > len(metrics):
        yield f"--csv and --json have {counted(len(names) - len(metrics), 'more metric')}."


@as_text.register
def _details(run: RunDetails) -> Iterator[Part]:
    yield Styled(f"{run.name}: {run.state}, {run.run_id}", "bold")
    code = run.commit and f"{run.commit[:12]}{run.branch and f' on {run.branch}'}{run.tree and ', with edits'}"
    installed = (
        run.environment and f"Python {run.environment.python}, {counted(len(run.environment.packages), 'package')}"
    )
    facts = {
        "command": run.command,
        "variables": " ".join(f"{name}={value}" for name, value in run.env.items()),
        "secrets": ", ".join(run.secrets),
        "code": code,
        "inputs": ", ".join(f"{it.path}={it.source}" for it in run.inputs),
        "image": run.image,
        "installed": installed if run.environment and run.environment.python else "",
        "machine": run.machine and f"{run.machine}, {_gpus(run)}" + f", {run.attempts} attempts" * (run.attempts > 1),
        "nodes": group_text(run.nodes, run.interconnect, run.failed_node),
        "cluster": run.cluster,
        "started": run.started_at and f"{run.started_at:%Y-%m-%d %H:%M} UTC, by {run.owner}",
    }
    yield from (f"{name:10} {_plain(value, 500)}" for name, value in facts.items() if value)
    if run.tried:
        yield Folded([], ["", attempts_table(run.tried)])
    if run.phases:
        yield ""
        yield Table(
            ("spent on", "time", "cost"),
            [(it.name, time_taken(it.seconds), f"~{dollars(it.cost)}") for it in run.phases],
        )
    drawn = [name for name in _by_interest(list(run.curves)) if len(run.curves[name]) > 1][:_MOST_CURVES]
    curves = [(it, run.curves[it], "step") for it in drawn]
    for name, points, unit in (*curves, *((*it, "second") for it in run.machine_curves.items() if len(it[1]) > 1)):
        yield ""
        yield Styled(f"{_plain(name)}: {_number(run.metrics.get(name, points[-1][1]))}", "bold")
        yield from chart(points, unit)
    if others := [(_plain(name), _number(value)) for name, value in run.metrics.items() if name not in drawn]:
        yield ""
        yield Table(("metric", "last"), others)
    for path, why in run.unread.items():
        yield Styled(f"warning: the metrics in {_plain(path)} could not all be read: {why}", "yellow")


def chart(points: Sequence[Point], unit: str) -> list[str]:
    """Each column spans the values of its steps, so no spike is lost. An x below marks values that are not finite."""
    first, last = points[0][0], points[-1][0]
    values = [value for _, value in points if value is not None] or [0]
    low, high = min(values), max(values)
    grid, axis = [[" "] * _WIDTH for _ in range(_HEIGHT)], ["-"] * _WIDTH
    heights: dict[int, list[int]] = {}
    for step, value in points:
        column = round((step - first) / (last - first) * (_WIDTH - 1))
        if value is None:
            axis[column] = "x"
        else:
            # Halves, since the difference of two large values may not be finite.
            share = (value / 2 - low / 2) / (high / 2 - low / 2 or 1)
            heights.setdefault(column, []).append(round(share * (_HEIGHT - 1)))
    for column, found in heights.items():
        for height in range(min(found), max(found) + 1):
            grid[_HEIGHT - 1 - height][column] = "*"
    labels = [_number(high), *[""] * (_HEIGHT - 2), _number(low)]
    lines = [f"{label:>10} |{''.join(row)}".rstrip() for label, row in zip(labels, grid, strict=True)]
    start = f"{unit} {first:,.10g}"
    return [*lines, f"{'':10} +{''.join(axis)}", f"{'':12}{start}{f'{last:,.10g}':>{_WIDTH - len(start)}}"]


def _by_interest(names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: bool(_ASIDE.search(name)))


def _csv_cell(value: Value) -> Value:
    """A spreadsheet would run a text that begins like a formula."""
    if isinstance(value, datetime):
        return value.isoformat()
    is_formula = isinstance(value, str) and re.match(r"\s*[-=+@]|[\t\r]", value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value


def _plain(text: str, most: int = 200) -> str:
    if len(text) <= most and text.isprintable():
        return text
    shown = "".join(it if it.isprintable() else " " for it in text[: most + 1])
    return shown if len(shown) <= most else f"{shown[: most - 3]}..."


def _number(value: float | None) -> str:
    return "NaN" if value is None else f"{value:.4g}"


def _gpus(run: PastRun) -> str:
    return on_nodes(gpus_text(run.gpu_count, run.gpu_type), run.nodes) if run.gpu_count or run.nodes > 1 else "-"
