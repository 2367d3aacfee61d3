"""How the values of settings are read: as people type them, and strictly."""

import json
import re
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self, TypeVar, get_args

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    StringConstraints,
    ValidationError,
    create_model,
    model_serializer,
    model_validator,
)
from pydantic.alias_generators import to_camel, to_snake
from pydantic.fields import FieldInfo

from gpuladder.core.records import Record

MAX_COMMAND_LENGTH = 4096


class Options(Record):
    """A group of settings. Unlike a cloud's reply, it refuses keys that it does not know."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True, allow_inf_nan=False)


P = TypeVar("P", bound=Options)
C = TypeVar("C", bound="Composed")


class Part:
    """Annotates a field of a `Composed` model whose own keys are written beside the others."""


class Composed(Options):
    """Settings that are made of parts. People write all their keys in one flat list, and so does `model_dump`."""

    def parts(self, kind: type[P]) -> list[P]:
        return [part for name in _parts_of(type(self)) if isinstance(part := getattr(self, name), kind)]

    def value_of(self, key: str) -> Any:
        """The value of the setting that users write as `key`, whichever part has it."""
        home = _homes(type(self))[key]
        return getattr(self._holder(home), home.field)

    def was_given(self, key: str) -> bool:
        """False where the setting has only its default, and for a key that is no setting."""
        home = _homes(type(self)).get(key)
        return home is not None and home.field in self._holder(home).model_fields_set

    def replace(self, **changes: Any) -> Self:
        """With these values, unchecked. Each is named by its key in snake case, and goes to the part that has it."""
        own = {name: value for name, value in changes.items() if name in type(self).model_fields}
        for name in changes.keys() - own.keys():
            home = _homes(type(self))[name]
            if home.part:
                own[home.part] = own.get(home.part, self._holder(home)).model_copy(update={home.field: changes[name]})
            else:
                own[home.field] = changes[name]
        return self.model_copy(update=own)

    def _holder(self, home: "_Home") -> Options:
        return getattr(self, home.part) if home.part else self

    # For users' programs. Our own code names the part, so that its types are checked.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if not name.startswith("_") and (home := _homes(type(self)).get(name)) and home.part:
                return self.value_of(name)
            return super().__getattr__(name)

    @model_validator(mode="wrap")
    @classmethod
    def _from_flat_keys(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Hands each key to its part. An error names the key alone, since users never write a part's name."""
        if not isinstance(given, dict):
            return validate(given)
        values, homes = dict(given), _homes(cls)
        # The key `job` has the name of the part that it belongs to.
        whole_parts = {key for key in _parts_of(cls) if isinstance(given.get(key), dict | Options)}
        flat = {key: values.pop(key) for key in given if key in homes and homes[key].part and key not in whole_parts}
        for key, value in flat.items():
            earlier = values.get((home := homes[key]).part, {})
            earlier = earlier.model_dump(exclude_unset=True) if isinstance(earlier, Options) else earlier
            values[home.part] = earlier | {key if key == home.field else home.key: value}
        try:
            return validate(values)
        except ValidationError as error:
            faults: list[Any] = error.errors()
            for fault in faults:
                if fault["loc"] and fault["loc"][0] in _parts_of(cls):
                    fault["loc"] = fault["loc"][1:]
            raise ValidationError.from_exception_data(error.title, faults, hide_input=True) from None

    @model_serializer(mode="wrap")
    def _to_flat_keys(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> dict[str, Any]:
        values: dict[str, Any] = dump(self)
        for part, model in _parts_of(type(self)).items():
            for name, value in values.pop(part, {}).items():
                values[name if info.by_alias else _python_name(name, model.model_fields[name])] = value
        return values


def with_parts(name: str, base: type[C], parts: Mapping[str, type[Options]]) -> type[C]:
    """A subclass of `base` with a field for each of these parts."""
    fields: dict[str, Any] = {field: (Annotated[model, Part], part_field(field)) for field, model in parts.items()}
    return create_model(name, __base__=base, **fields)


def part_field(name: str) -> Any:
    """The whole model's validator makes a part that was not given. A factory would build a second validator."""
    return Field({}, validate_default=True, alias=name)


class _Home(NamedTuple):
    """Where a `Composed` model keeps a setting."""

    # None for a field of the model itself.
    part: str | None
    field: str
    key: str


@cache
def _parts_of(model: type[Options]) -> dict[str, type[Options]]:
    return {name: groups_in(it.annotation)[0] for name, it in model.model_fields.items() if Part in it.metadata}


@cache
def _homes(model: type[Options]) -> dict[str, _Home]:
    """Each setting is there twice: by its key and by its Python name."""
    parts = _parts_of(model)
    return {
        spelling: _Home(part, name, field.alias or name)
        for part, group in ((None, model), *parts.items())
        for name, field in group.model_fields.items()
        if part or name not in parts
        for spelling in (field.alias or name, _python_name(name, field) if part else name)
    }


def _python_name(name: str, field: FieldInfo) -> str:
    """The key in snake case: `run_env` for `runEnv`, which its part calls `env`."""
    return name if field.alias in (None, to_camel(name)) else to_snake(str(field.alias)).replace(":", "_")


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


def without_dollar_sign(price: object) -> object:
    return price.strip().removeprefix("$") if isinstance(price, str) else price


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
Script = Annotated[str, StringConstraints(max_length=16 * MAX_COMMAND_LENGTH, pattern=r"^[^\x00]*$"), UnixLines]
GpuCount = Annotated[int, Field(ge=1, le=16)]
Port = Annotated[int, Field(ge=1, le=65535)]


def flat_fields(model: type[Options]) -> dict[str, FieldInfo]:
    """The model's settings, with those of its parts, by the keys that users write."""
    fields: dict[str, FieldInfo] = {}
    for name, field in model.model_fields.items():
        part = _parts_of(model).get(name)
        fields |= flat_fields(part) if part else {field.alias or name: field}
    return fields


def keys_of(model: type[Options]) -> list[str]:
    return list(flat_fields(model))


def groups_in(annotation: Any) -> list[type[Options]]:
    """The groups of settings that a type is or holds, however deeply."""
    if isinstance(annotation, type) and issubclass(annotation, Options):
        return [annotation, *(group for f in annotation.model_fields.values() for group in groups_in(f.annotation))]
    return [group for inner in get_args(annotation) for group in groups_in(inner)]
