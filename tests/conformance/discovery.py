"""Checks the sandbox's record of a call against a Google discovery document."""

import re
from collections.abc import Iterator
from typing import Any

from tests.conformance.routes import is_timestamp, path_values, typed

Json = dict[str, Any]

_TYPES = {"string": (str,), "boolean": (bool,), "integer": (int,), "number": (int, float), "array": (list,)}
_RANGES = {
    "int32": range(-(2**31), 2**31),
    "uint32": range(2**32),
    "int64": range(-(2**63), 2**63),
    "uint64": range(2**64),
}


class Discovery:
    def __init__(self, document: Json) -> None:
        self.schemas: Json = document["schemas"]
        self._base, self._common = document["basePath"], document["parameters"]
        self._methods = [
            method for group in document["resources"].values() for method in group.get("methods", {}).values()
        ]

    def method_of(self, call: Json) -> str | None:
        """Such as `instances.insert`."""
        found = self._route(call)
        return found and found[0]["id"].partition(".")[2]

    def request_faults(self, call: Json) -> list[str]:
        if not (found := self._route(call)):
            return [f"no method is {call['method']} {call['path']}"]
        method, in_path = found
        declared, faults = self._common | method["parameters"], []
        for location, given in (("path", in_path), ("query", call["query"])):
            for name, text in given.items():
                if (parameter := declared.get(name, {})).get("location") == location:
                    faults += self.faults(parameter, typed(text, parameter["type"]), name)
                else:
                    faults.append(f"{name}: unknown parameter")
        given = in_path | call["query"]
        faults += [f"{name}: missing" for name, it in declared.items() if it.get("required") and name not in given]
        if "request" in method:
            faults += self.faults(method["request"], call["body"], "body", sent_to=method["id"])
        elif call["body"] is not None:
            faults.append("body: the method takes none")
        return faults

    def reply_faults(self, call: Json) -> list[str]:
        """The document describes no refusal, and the sandbox records no large reply."""
        found = self._route(call)
        if not found or call["status"] != 200 or call["reply"] is None:
            return []
        return list(self.faults(found[0]["response"], call["reply"], "reply"))

    def call_faults(self, calls: list[Json]) -> list[str]:
        return [
            f"{call['operation']}: {fault}"
            for call in calls
            for fault in self.request_faults(call) + self.reply_faults(call)
        ]

    def faults(self, schema: Json, value: Any, where: str, sent_to: str | None = None) -> Iterator[str]:
        """`sent_to` names the method of a request, which must have its required fields and no output field."""
        if sent_to and schema.get("readOnly"):
            yield f"{where}: output only"
        schema = self.schemas[schema["$ref"]] if "$ref" in schema else schema
        if schema["type"] == "any":
            return
        if type(value) not in _TYPES.get(schema["type"], (dict,)):
            yield f"{where}: {value!r} is no {schema['type']}"
        elif isinstance(value, dict):
            yield from self._field_faults(schema, value, where, sent_to)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                yield from self.faults(schema["items"], item, f"{where}[{index}]", sent_to)
        elif fault := _scalar_fault(schema, value):
            yield f"{where}: {value!r} {fault}"

    def _field_faults(self, schema: Json, value: Json, where: str, sent_to: str | None) -> Iterator[str]:
        fields = schema.get("properties", {})
        for name, item in value.items():
            if field := fields.get(name, schema.get("additionalProperties")):
                yield from self.faults(field, item, f"{where}.{name}", sent_to)
            else:
                yield f"{where}.{name}: unknown field"
        for name, field in fields.items():
            if sent_to in field.get("annotations", {}).get("required", ()) and name not in value:
                yield f"{where}.{name}: missing"
        if (kind := fields.get("kind", {}).get("default")) and value.get("kind", kind) != kind:
            yield f"{where}.kind: {value['kind']!r} is not {kind}"

    def _route(self, call: Json) -> tuple[Json, dict[str, str]] | None:
        """Where two templates fit, the more literal one wins."""
        fitting = [
            (method, values)
            for method in self._methods
            if method["httpMethod"] == call["method"]
            and (values := path_values(self._base + method["path"], call["path"])) is not None
        ]
        return min(fitting, key=lambda found: len(found[1]), default=None)


def _scalar_fault(schema: Json, value: Any) -> str | None:
    form = schema.get("format")
    if value not in schema.get("enum", [value]):
        return "is not in the enum"
    if "pattern" in schema and not re.fullmatch(schema["pattern"], value):
        return "does not match the pattern"
    if form in _RANGES and not (re.fullmatch(r"-?[0-9]+", str(value)) and int(value) in _RANGES[form]):
        return f"is no {form}"
    if form == "google-datetime" and not is_timestamp(value):
        return "is no timestamp"
    return None
