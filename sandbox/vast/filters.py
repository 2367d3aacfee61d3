"""The language in which offers and instances are filtered and ordered."""

import operator
from collections.abc import Callable, Collection, Iterable
from typing import Any

from sandbox.vast.errors import invalid_query

Row = dict[str, Any]

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": operator.eq,
    "neq": operator.ne,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "in": lambda value, wanted: value in wanted,
    "notin": lambda value, wanted: value not in wanted,
}


def matching(rows: Iterable[Row], filters: object, columns: Collection[str]) -> list[Row]:
    if not isinstance(filters, dict):
        raise invalid_query("the filters must be an object")
    conditions = []
    for column, tests in filters.items():
        _require_column(column, columns)
        if not isinstance(tests, dict):
            raise invalid_query(f"{column} needs an operator")
        for name, wanted in tests.items():
            if name not in _COMPARISONS or isinstance(wanted, list) != (name in ("in", "notin")):
                raise invalid_query(f"{name} is not a valid operator for {column}")
            conditions.append((column, _COMPARISONS[name], wanted))
    try:
        # As in SQL, a null meets no condition.
        return [
            row
            for row in rows
            if all(
                row[column] is not None and compare(row[column], _as_type_of(row[column], wanted))
                for column, compare, wanted in conditions
            )
        ]
    except (TypeError, ValueError):
        raise invalid_query("a value has the wrong type") from None


def ordered(rows: list[Row], order: list[tuple[str, str]], columns: Collection[str]) -> list[Row]:
    for column, direction in reversed(order):
        _require_column(column, columns)
        rows = sorted(rows, key=lambda row: (row[column] is None, row[column]), reverse=direction == "desc")
    return rows


def _require_column(column: object, columns: Collection[str]) -> None:
    if not isinstance(column, str) or column not in columns:
        raise invalid_query(f"{column} is not a valid search key")


def _as_type_of(value: object, wanted: Any) -> Any:
    """The official client sends numbers as text."""
    if isinstance(wanted, list):
        return [_as_type_of(value, each) for each in wanted]
    return float(wanted) if isinstance(wanted, str) and type(value) in (int, float) else wanted
