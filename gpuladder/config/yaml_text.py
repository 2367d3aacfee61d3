"""YAML as it was typed: every value stays text, so `010` and `no` are not reinterpreted, and every key has its line."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from gpuladder.core.errors import SettingsError

MOST_BYTES, MOST_DEPTH, MOST_VALUES = 1 << 20, 20, 200_000
_NULLS = ("", "~", "null", "Null", "NULL")
# What comes along when a file is copied from a web page or a chat.
_PASTED = {"\xa0": "It has a non-breaking space: type a plain one", "```": "Take out the lines with ```"}


class Text(str):
    # Whether it had no quotes, so that YAML would give it a type.
    is_plain = False


class Map(dict[str, Any]):
    def __init__(self, line: int = 1) -> None:
        super().__init__()
        self.line, self.lines = line, dict[str, int]()


def is_null(value: object) -> bool:
    return value is None or (isinstance(value, Text) and value.is_plain and value in _NULLS)


def read_documents(path: Path, name: str) -> list[Any]:
    """Raises SettingsError, whose text begins with `name` and the line."""
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"{name} cannot be read: {error.strerror}.") from None
    if len(content) > MOST_BYTES:
        raise SettingsError(f"{name} is over the limit of 1 MiB.")
    try:
        events = yaml.parse(content, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        return list(_Reader(events, name).documents())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        tabs = " Indent with spaces, and not with tabs." * (b"\n\t" in content or b" \t" in content)
        hints = tabs + "".join(f" {hint}." for mark, hint in _PASTED.items() if mark.encode() in content)
        raise SettingsError(f"{name}, line {line}: this is not valid YAML: {error.problem}.{hints}") from None
    except yaml.YAMLError as error:
        raise SettingsError(f"{name} is not text in UTF-8: {str(error).splitlines()[0]}.") from None


class _Reader:
    def __init__(self, events: Iterator[Any], name: str) -> None:
        self._events, self._name, self._count = events, name, 0
        # By name, each value with how many it holds and how deep it is.
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._deepest = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent) and not is_null(value := self._value(next(self._events), 0)):
                yield value

    def _value(self, event: Any, depth: int) -> Any:
        before, deepest_outside = self._count, self._deepest
        self._count, self._deepest = self._count + 1, depth
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"*{event.anchor} names no anchor before it. Put text with a * in quotes")
            value, count, height = self._anchors[event.anchor]
            self._count, self._deepest = self._count + count, depth + height
        if self._deepest > MOST_DEPTH:
            raise self._error(event, f"it is nested more than {MOST_DEPTH} deep, which is the limit")
        if self._count > MOST_VALUES:
            raise self._error(event, f"with its aliases it has more than {MOST_VALUES:,} values, which is the limit")
        if not isinstance(event, yaml.AliasEvent):
            if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
                raise self._error(event, f"YAML reads {event.tag[:40]} as a tag. Put text that begins with ! in quotes")
            value = self._content(event, depth)
            if event.anchor:
                self._anchors[event.anchor] = value, self._count - before, self._deepest - depth
        self._deepest = max(self._deepest, deepest_outside)
        return value

    def _content(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            (text := Text(event.value)).is_plain = not (event.style or event.tag)
            if text.is_plain and "\xa0" in text:
                raise self._error(event, "it has a non-breaking space. Type a plain one, or put the text in quotes")
            return text
        if isinstance(event, yaml.SequenceStartEvent):
            return [self._value(inner, depth + 1) for inner in self._until(yaml.SequenceEndEvent)]
        found, merged = Map(event.start_mark.line + 1), list[Any]()
        for inner in self._until(yaml.MappingEndEvent):
            key, value = self._value(inner, depth + 1), self._value(next(self._events), depth + 1)
            if not isinstance(key, Text):
                raise self._error(inner, "a key must be text. Put a value that begins with { or [ in quotes")
            if key == "<<" and key.is_plain:
                merged += value if isinstance(value, list) else [value]
            elif key in found:
                raise self._error(inner, f"`{key[:80]}` is given twice: here, and on line {found.lines[key]}")
            else:
                found[str(key)], found.lines[key] = value, inner.start_mark.line + 1
        for other in merged:
            if not isinstance(other, Map):
                raise self._error(event, "`<<` takes an alias of a map")
            for name in [it for it in other if it not in found]:
                found[name], found.lines[name] = other[name], other.lines[name]
        return found

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _error(self, event: Any, text: str) -> SettingsError:
        return SettingsError(f"{self._name}, line {event.start_mark.line + 1}: {text}.")


def as_plain(value: Any) -> Any:
    """With Python's own types in place of ours."""
    if isinstance(value, dict):
        return {key: as_plain(item) for key, item in value.items()}
    return [as_plain(item) for item in value] if isinstance(value, list) else str(value)
