"""How the values of settings are read: as people type them, and strictly."""

import json
import re
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, ConfigDict, Field, StringConstraints

from gpuladder.core.records import Record

MAX_COMMAND_LENGTH = 4096


class Options(Record):
    """A group of settings. Unlike a cloud's reply, it refuses keys that it does not know."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True, allow_inf_nan=False)


def _structured(value: Any) -> Any:
    """Pulumi hands a program lists and maps as JSON text."""
    return json.loads(value) if isinstance(value, str) and value.lstrip().startswith(("[", "{")) else value


def _listed(value: Any) -> Any:
    """JSON, `[a, b]` and `a, b` all read alike, since no item of ours holds one of these characters."""
    return re.findall(r"""[^][,\s"']+""", value) if isinstance(value, str) else value


def _as_text(value: Any) -> Any:
    """YAML reads `4090` as a number, and `[A100, H100]` as a list."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value) if type(value) is int else value


AsText = BeforeValidator(_as_text)
Structured = BeforeValidator(_structured)
Listed = BeforeValidator(_listed)
Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Upper = BeforeValidator(lambda value: value.strip().upper() if isinstance(value, str) else value)
# An editor on Windows leaves carriage returns in a block of shell, where they become part of each word.
UnixLines = BeforeValidator(lambda value: value.replace("\r\n", "\n") if isinstance(value, str) else value)

Line = Annotated[str, StringConstraints(min_length=1, max_length=500, pattern=r"^[^\x00-\x1f]*$")]
Word = Annotated[str, StringConstraints(max_length=200, pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.:@/+-]*$")]
Command = Annotated[str, StringConstraints(max_length=MAX_COMMAND_LENGTH, pattern=r"^[^\x00]*$"), UnixLines]
GpuCount = Annotated[int, Field(ge=1, le=16)]
Port = Annotated[int, Field(ge=1, le=65535)]


def keys_of(model: type[Options]) -> list[str]:
    """The model's settings, as users write them."""
    return [field.alias or name for name, field in model.model_fields.items()]


def groups_in(annotation: Any) -> list[type[Options]]:
    """The groups of settings that a type is or holds, however deeply."""
    if isinstance(annotation, type) and issubclass(annotation, Options):
        return [annotation, *(group for f in annotation.model_fields.values() for group in groups_in(f.annotation))]
    return [group for inner in get_args(annotation) for group in groups_in(inner)]
