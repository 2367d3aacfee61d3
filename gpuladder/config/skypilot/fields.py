"""One map of a task file, whose faults are named by field and line."""

from collections.abc import Collection
from typing import Any

import yaml

from gpuladder.config.yaml_text import Map, Text, is_null
from gpuladder.core.errors import SettingsError
from gpuladder.core.validation import nearest


class Fields:
    """A field that is null counts as absent."""

    def __init__(self, given: Map, file: str, path: str, passed_over: list[str]) -> None:
        self.given, self._file, self._path, self._passed_over = given, file, path, passed_over

    def has(self, key: str) -> bool:
        return not is_null(self.given.get(key))

    def get(self, key: str) -> Any:
        return self.given[key] if self.has(key) else None

    def text(self, key: str) -> str:
        if not isinstance(value := self.get(key) or "", str):
            raise self.error(key, "must be a single value")
        return str(value)

    def is_true(self, key: str) -> bool:
        if not isinstance(value := typed(self.get(key)), bool | None):
            raise self.error(key, "must be true or false")
        return bool(value)

    def inner(self, key: str, value: Any = None) -> "Fields":
        """The map at that key, or `value`, which is an item of the list there."""
        if not isinstance(found := (self.get(key) or Map()) if value is None else value, Map):
            raise self.error(key, "must hold `key: value` lines")
        return Fields(found, self._file, f"{self._path}{key}.", self._passed_over)

    def over(self, outer: "Fields", leaving_out: Collection[str]) -> "Fields":
        """These fields, and those of `outer` that they do not name."""
        merged = Map(self.given.line)
        merged.update({key: value for key, value in outer.given.items() if key not in leaving_out} | self.given)
        merged.lines = outer.given.lines | self.given.lines
        return Fields(merged, self._file, outer._path, self._passed_over)

    def check(self, honoured: Collection[str], passed_over: Collection[str], refused: dict[str, str]) -> None:
        """`refused` has the reason for each."""
        for key in self.given:
            if key not in (known := (*honoured, *passed_over, *refused)):
                raise self.error(key, f"is no field of SkyPilot's.{nearest(key, known)}")
            if key in refused and self.has(key):
                raise self.error(key, f"cannot be honoured: {refused[key]}")
            if key in passed_over and self.has(key):
                self.pass_over(key)

    def pass_over(self, key: str) -> None:
        self._passed_over.append(f"`{self._path}{key}`")

    def line(self, key: str) -> str:
        return f"{self._file}, line {self.given.lines.get(key, self.given.line)}"

    def place(self, key: str) -> str:
        return f"{self.line(key)}: `{self._path}{key[:200]}`"

    def error(self, key: str, text: str) -> SettingsError:
        return SettingsError(f"{self.place(key)} {text}{'' if text.endswith(('.', '?')) else '.'}")


def typed(value: Any) -> Any:
    """As YAML 1.1 reads a value, which is how SkyPilot gets it."""
    if isinstance(value, Text) and value.is_plain:
        tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, value, (True, False))  # type: ignore[no-untyped-call]
        if tag.rpartition(":")[2] in ("null", "bool", "int", "float"):
            return yaml.safe_load(str(value))
    return str(value) if isinstance(value, Text) else value
