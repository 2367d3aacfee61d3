"""What differs between two runs."""

from collections.abc import Mapping

from gpuladder.core.records import Record

Value = str | float | None


class Difference(Record):
    name: str
    # None where that run has no such thing.
    first: Value
    second: Value


class RunDiff(Record):
    # The runs' ids.
    first: str
    second: str
    # From the first's code to the second's, as `git diff` prints it.
    patch: str
    # Why the patch is not the whole story, if it is not.
    code_note: str
    # The command, and the settings that may change a result.
    job: tuple[Difference, ...]
    variables: tuple[Difference, ...]
    inputs: tuple[Difference, ...]
    packages: tuple[Difference, ...]
    machine: tuple[Difference, ...]
    metrics: tuple[Difference, ...]


def differences(first: Mapping[str, Value], second: Mapping[str, Value]) -> tuple[Difference, ...]:
    names = {**first, **second}
    return tuple(
        Difference(name=name, first=first.get(name), second=second.get(name))
        for name in names
        if first.get(name) != second.get(name)
    )
