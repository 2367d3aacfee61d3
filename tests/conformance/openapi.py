"""Checks the sandbox's record of a call against RunPod's OpenAPI file."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker

from tests.conformance.routes import is_timestamp, path_values, typed

Json = dict[str, Any]

_FORMATS = FormatChecker(())
_FORMATS.checks("date-time")(lambda value: not isinstance(value, str) or is_timestamp(value))
_CLOSED = {"unevaluatedProperties": False}


class OpenApi:
    def __init__(self, document: Json, prefix: str) -> None:
        self._document, self._prefix = document, prefix
        self._components = {"components": {"schemas": _closed(document["components"]["schemas"])}}

    def operation_of(self, call: Json) -> str | None:
        found = self._route(call)
        return found and found[0]["operationId"]

    def call_faults(self, calls: list[Json]) -> list[str]:
        return [f"{call['method']} {call['path']}: {fault}" for call in calls for fault in self._call_faults(call)]

    def _call_faults(self, call: Json) -> Iterator[str]:
        if not (found := self._route(call)):
            yield "no such operation"
            return
        yield from self._request_faults(*found, call)
        yield from self._reply_faults(found[0]["responses"], call)

    def _request_faults(self, operation: Json, in_path: dict[str, str], call: Json) -> Iterator[str]:
        declared = {(it["in"], it["name"]): it for it in map(self._resolved, operation["parameters"])}
        given = {("path", name): text for name, text in in_path.items()}
        given |= {("query", name): text for name, text in call["query"].items()}
        for key, text in given.items():
            if key in declared:
                schema = declared[key]["schema"]
                yield from self._faults(schema, typed(text, self._resolved(schema).get("type")), key[1])
            else:
                yield f"{key[1]}: unknown parameter"
        yield from (f"{key[1]}: missing" for key, it in declared.items() if it.get("required") and key not in given)
        if "requestBody" in operation:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            yield from self._faults(schema, call["body"], "body")
        elif call["body"] is not None:
            yield "body: the operation takes none"

    def _reply_faults(self, responses: Json, call: Json) -> Iterator[str]:
        status = call["status"]
        response = responses.get(str(status), responses["default"] if status >= 400 else None)
        if response is None:
            yield f"reply: it never answers {status}"
        elif not (content := self._resolved(response).get("content")):
            if call["reply"] is not None:
                yield f"reply: a {status} has no body"
        elif call["media"] not in content:
            yield f"reply: a {status} is not {call['media']}"
        else:
            yield from self._faults(content[call["media"]]["schema"], call["reply"], "reply")

    def _faults(self, schema: Json, value: Any, where: str) -> Iterator[str]:
        validator = Draft202012Validator(schema | _CLOSED | self._components, format_checker=_FORMATS)
        for error in validator.iter_errors(value):
            yield f"{where}{error.json_path[1:]}: {error.message}"

    def _resolved(self, node: Json) -> Json:
        return reduce(dict.__getitem__, node["$ref"].split("/")[1:], self._document) if "$ref" in node else node

    def _route(self, call: Json) -> tuple[Json, dict[str, str]] | None:
        for template, item in self._document["paths"].items():
            values = path_values(self._prefix + template, call["path"])
            if values is not None and (operation := item.get(call["method"].lower())):
                parameters = [*item.get("parameters", ()), *operation.get("parameters", ())]
                return operation | {"parameters": parameters}, values
        return None


def _closed(node: Any) -> Any:
    """The file leaves replies open to more fields, but one that the sandbox made up could mislead our client."""
    if isinstance(node, list):
        return [_closed(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _closed(value) for key, value in node.items()}
    if node.get("type") == "array" and "items" in node:
        node["items"] |= _CLOSED
    if node.get("type") == "object" and "properties" in node:
        node["properties"] = {name: field | _CLOSED for name, field in node["properties"].items()}
    return node
