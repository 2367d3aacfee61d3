"""Two runs' differences as text for a person."""

import re
from collections.abc import Iterator

from gpuladder.cli.views import Part, Styled, Table, as_text
from gpuladder.core.run_diff import RunDiff, Value

_STYLES = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}
# A terminal would obey these.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@as_text.register
def _diff(diff: RunDiff) -> Iterator[Part]:
    if diff.code_note:
        yield Styled(diff.code_note, "yellow")
    for line in diff.patch.split("\n")[:-1]:
        yield Styled(_CONTROL.sub(_escaped, line.removesuffix("\r")), _STYLES.get(line[:1], ""))
    sections = {name: getattr(diff, name) for name in ("job", "variables", "inputs", "packages", "machine", "metrics")}
    has_printed = bool(diff.patch or diff.code_note)
    for name, found in sections.items():
        if found:
            yield from [""] * has_printed
            rows = [(_cell(it.name), _cell(it.first), _cell(it.second)) for it in found]
            yield Table((name, diff.first, diff.second), rows)
            has_printed = True
    same = ["code"] * (not diff.patch and not diff.code_note) + [name for name, found in sections.items() if not found]
    if same:
        yield from [""] * has_printed
        yield f"The same in both: {', '.join(same)}."


def _cell(value: Value) -> str:
    if isinstance(value, str):
        return re.sub(r"[\n\t]", _escaped, _CONTROL.sub(_escaped, value))
    return "-" if value is None else f"{value:.10g}"


def _escaped(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()
