"""Values that Pulumi's YAML reader turns into something else when they have no quotes: 010 into 8, 1.10 into 1.1."""

import re
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter

from gpuladder.core.options import Options, groups_in


def misreading(model: type[Options], key: str, text: str) -> str | None:
    """What an unquoted value becomes, where that is not what was written."""
    read = _as_pulumi_reads(text)
    if read == text:
        return None
    with suppress(ValueError):
        if _is_a_number(model, key) and float(read) == (int(text, 0) if re.match("0[xob]", text) else float(text)):
            return None
    return read


def _as_pulumi_reads(text: str) -> str:
    if re.fullmatch(r"\d{4}-\d\d?-\d\d?", text):
        return f"{text} 00:00:00 +0000 UTC"
    digits = text.replace("_", "") if text[:1] != "_" else text
    if re.fullmatch(r"[-+]?0[0-7]{1,21}", digits):
        return str(int(digits, 8))
    if re.fullmatch(r"[-+]?(0x[0-9a-fA-F]{1,16}|0o[0-7]{1,21}|0b[01]{1,64}|[1-9]\d{0,18})", digits):
        return str(int(digits, 0))
    # A commit's id such as 1234e567 is too large even for a float, and so stays text.
    if re.fullmatch(r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?", digits) and abs(float(digits)) != float("inf"):
        return repr(float(digits)).removesuffix(".0")
    return text


def _is_a_number(model: type[Options], key: str) -> bool:
    fields = (field for group in groups_in(model) for field in group.model_fields.values())
    kind: Any = next((field.annotation for field in fields if field.alias == key), str)
    return isinstance(TypeAdapter(kind).validate_python("1"), int | float)
