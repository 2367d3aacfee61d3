"""What RunPod's reference pages have added to REST v2 since the August 2026 OpenAPI file, in our own words.

Each is added only where the file lacks it, so that a newer file is the witness for it.
"""

from typing import Any

Json = dict[str, Any]


def _object(**fields: Any) -> Json:
    return {
        "type": "object",
        "required": list(fields),
        "properties": {name: {"type": kind} for name, kind in fields.items()},
    }


def _get(operation: str, schema: Json) -> Json:
    responses = {"200": {"content": {"application/json": {"schema": schema}}}}
    return {"get": {"operationId": operation, "responses": responses | {"default": {}}}}


def with_later_additions(document: Json) -> Json:
    paths, listing = document["paths"], document["components"]["schemas"]["ListPodsResponse"]
    paths.setdefault("/v2/account", _get("getAccount", _object(id="string", email="string")))
    paths.setdefault("/v2/billing/balance", _get("getBalance", _object(balanceAmount="number", billingMode="string")))
    if "pagination" not in listing["properties"]:
        listing["properties"]["pagination"] = _object(hasNextPage="boolean", nextCursor=["string", "null"])
        paths["/v2/pods"]["get"]["parameters"].append({"name": "cursor", "in": "query", "schema": {"type": "string"}})
    return document
