"""What one file has said so far, in bounded memory."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from gpuladder.core.curves import Curves, cut_before, thinned

MOST_METRICS = 200
_MOST_POINTS, _MOST_NAME_LENGTH, _MOST_DEPTH = 3000, 200, 5
# The first of these that a row has is its step.
_STEP_NAMES = ("step", "global_step", "_step", "steps", "iteration", "iter", "epoch")
# As PyTorch and NumPy print one number, and a percentage.
_WRAPPED = re.compile(r"(?:tensor|np\.\w+)\(([-+.\w]+)(?:, \w+=.*)?\)|([-+.\d]+) ?%")


class UnreadableError(Exception):
    """Its message is for the user."""


class Series:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.curves, self.values = Curves(), dict[str, float | None]()
        self.has_too_many, self._rows = False, 0

    def add(self, name: str, step: float, value: float) -> None:
        if (points := self.curves.get(name)) is None:
            if not self._has_room_for(name):
                return
            points = self.curves[name] = []
        elif step <= points[-1][0]:
            cut_before(points, step)
        points.append((step, value if math.isfinite(value) else None))
        if len(points) > _MOST_POINTS:
            points[:] = thinned(points, _MOST_POINTS // 2)

    def add_row(self, row: Mapping[str, Any]) -> None:
        """One with no step counts by its place."""
        numbers = dict(numbers_in(row))
        key, self._rows = step_in(numbers), self._rows + 1
        step = numbers.pop(key) if key else self._rows
        for name, value in numbers.items():
            self.add(name, step, value)

    def set(self, name: str, value: float) -> None:
        """A value that has no step."""
        if name in self.values or self._has_room_for(name):
            self.values[name] = value if math.isfinite(value) else None

    def _has_room_for(self, name: str) -> bool:
        has_room = len(self.curves) + len(self.values) < MOST_METRICS and len(name) <= _MOST_NAME_LENGTH
        self.has_too_many |= not has_room
        return has_room


def is_a_step(name: str) -> bool:
    return _plain(name) in _STEP_NAMES


def step_in(numbers: Mapping[str, float]) -> str | None:
    names = {_plain(name): name for name, value in numbers.items() if math.isfinite(value)}
    return next((names[it] for it in _STEP_NAMES if it in names), None)


def leaves_of(given: Mapping[str, Any], above: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    for key, value in given.items():
        if not isinstance(value, dict):
            yield above + key, value
        elif depth < _MOST_DEPTH:
            yield from leaves_of(value, f"{above}{key}/", depth + 1)


def numbers_in(row: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    return ((name, number) for name, value in leaves_of(row) if (number := as_number(value)) is not None)


def as_number(value: object) -> float | None:
    """Many scripts write a number that they have formatted as text."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        return float(value)
    except OverflowError:
        return None
    except ValueError:
        return as_number(found[1] or found[2]) if (found := _WRAPPED.fullmatch(str(value))) else None


def _plain(name: str) -> str:
    return name.lower().replace(" ", "_")
