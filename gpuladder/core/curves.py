"""A run's metrics. They are a stored format.

The agent on the machine uses this module too, so it imports only the standard library."""

import json
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter

from gpuladder.core.run_record import from_document

# A step and a value, which is None for NaN and the infinities. A curve's steps rise.
Point = tuple[float, float | None]
Curves = dict[str, list[Point]]
_STEP, _VALUE = itemgetter(0), itemgetter(1)


@dataclass(frozen=True)
class Metrics:
    curves: Curves = field(default_factory=dict)
    # Each metric's last value, also of those that have no curve.
    last: dict[str, float | None] = field(default_factory=dict)
    # GPU use, GPU memory and cost, by the seconds since the run's start.
    machine: Curves = field(default_factory=dict)
    # By path, why a file could not be read.
    unread: dict[str, str] = field(default_factory=dict)
    # Of two copies, the later one has all that the other has.
    at: float = 0

    @classmethod
    def from_json(cls, text: bytes) -> "Metrics":
        given = json.loads(text)
        for key in ("curves", "machine"):
            given[key] = {name: [(step, value) for step, value in points] for name, points in given[key].items()}
        return from_document(cls, given)


def cut_before(points: list[Point], step: float) -> None:
    """A training that goes back to a step, as from a checkpoint, has given up those from there on."""
    del points[bisect_left(points, step, key=_STEP) :]


def continued(parts: Iterable[Curves]) -> Curves:
    """One curve for each name. The earliest part comes first."""
    whole = Curves()
    for part in parts:
        for name, points in part.items():
            if points:
                cut_before(whole.setdefault(name, []), points[0][0])
                whole[name] += points
    return whole


def of_all_attempts(attempts: Sequence[Metrics]) -> Metrics:
    return Metrics(
        continued(it.curves for it in attempts),
        {name: value for it in attempts for name, value in it.last.items()},
        continued(it.machine for it in attempts),
        attempts[-1].unread if attempts else {},
        max((it.at for it in attempts), default=0),
    )


def thinned(points: Sequence[Point], most: int) -> list[Point]:
    """With both ends, and of each stretch of steps the lowest value, the highest, and one that is not finite."""
    if len(points) <= most:
        return list(points)
    count, (first, _), (last, _) = max(1, (most - 2) // 3), points[0], points[-1]
    kept, start = {points[0], points[-1]}, 0
    for number in range(1, count + 1):
        end = bisect_left(points, first + (last - first) * number / count, start, key=_STEP) if number < count else None
        stretch, start = points[start:end], end or 0
        finite = [point for point in stretch if point[1] is not None]
        kept |= {min(finite, key=_VALUE), max(finite, key=_VALUE)} if finite else set()
        kept |= {next(it for it in stretch if it[1] is None)} if len(finite) < len(stretch) else set()
    return sorted(kept, key=_STEP)
