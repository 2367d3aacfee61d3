"""What the two validators share: reading a path and a query as a server would."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any


def path_values(template: str, path: str) -> dict[str, str] | None:
    """The values of a template such as `pods/{id}`, or None for a path of another shape."""
    wanted, given = template.split("/"), path.split("/")
    if len(wanted) != len(given):
        return None
    values = {}
    for part, text in zip(wanted, given, strict=True):
        if part.startswith("{") and text:
            values[part.strip("{}")] = text
        elif part != text:
            return None
    return values


def typed(text: str, kind: str | None) -> Any:
    """A parameter's text as its declared type. What does not fit stays text, for the schema to refuse."""
    if kind == "boolean":
        return {"true": True, "false": False}.get(text, text)
    if kind == "integer" and re.fullmatch(r"-?[0-9]+", text):
        return int(text)
    return text.split(",") if kind == "array" else text


def is_timestamp(text: str) -> bool:
    with suppress(ValueError):
        return "T" in text and datetime.fromisoformat(text).tzinfo is not None
    return False
