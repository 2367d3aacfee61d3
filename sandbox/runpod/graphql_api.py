"""POST /graphql, validated and run by graphql-core from the schema in data/."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

import graphql
from aiohttp import web

from sandbox.calls import Refusal, Reply, bearer
from sandbox.faults import Gateway
from sandbox.runpod.access import check_user_agent, identify_call
from sandbox.runpod.cloud import Caller, RunPodCloud
from sandbox.runpod.resolvers import Root
from sandbox.runpod.section import RunPod
from sandbox.sections import Fault
from sandbox.site import parse_rfc3339
from sandbox.situations import DATA, situations


class GraphqlApi:
    def __init__(self, cloud: RunPodCloud, gateway: Gateway) -> None:
        self._cloud = cloud
        self._gateway = gateway

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/runpod/graphql", self._serve)]

    async def _serve(self, request: web.Request) -> web.Response:
        key = bearer(request) or request.query.get("api_key")
        call, caller = await identify_call(self._cloud, request, "graphql", key)
        fields = _root_fields(call.body)
        call.operation = next(iter(fields.values()), call.operation)

        async def perform() -> Reply:
            check_user_agent(request)
            if self._cloud.site.section(RunPod).graphql_retired:
                return Reply(410)
            if key and not caller:
                return Reply(401)
            if request.content_type != "application/json":
                raise _bad_request("BAD_REQUEST", ["The content type must be application/json."])
            return self._execute(call.body, caller)

        return await self._gateway.serve(
            request,
            call,
            perform,
            lambda name: _situation(name, list(fields)),
            operations=list(fields.values()),
            concerns=_concerns_graphql,
        )

    def _execute(self, body: Any, caller: Caller | None) -> Reply:
        if not isinstance(body, dict) or not isinstance(body.get("query"), str):
            raise _bad_request("BAD_REQUEST", ["The body must be a JSON object with a query."])
        if not isinstance(body.get("variables"), dict | None):
            raise _bad_request("BAD_REQUEST", ["variables must be an object."])
        document = _validated(body["query"])
        for name in self._cloud.site.section(RunPod).graphql_lacks:
            if re.search(rf"\b{re.escape(name)}\b", body["query"]):
                raise _bad_request("GRAPHQL_VALIDATION_FAILED", [f"Cannot query field '{name}' on type 'Pod'."])
        result = graphql.execute_sync(
            _schema(),
            document,
            Root(self._cloud, caller),
            variable_values=body.get("variables"),
            operation_name=body.get("operationName"),
        )
        if result.errors and result.data is None and not result.errors[0].path:
            raise _bad_request("BAD_USER_INPUT", [error.message for error in result.errors])
        return Reply(200, result.formatted)


def _concerns_graphql(fault: Fault) -> bool:
    return not (fault.operation == "*" and str(fault.answer).startswith("rest_v2_"))


def _situation(name: str, keys: list[str]) -> Reply:
    """The recorded reply, moved to the fields that this request asked for."""
    recorded = situations("runpod")[name]
    body = recorded.body
    if isinstance(body, dict) and "data" in body and keys:
        errors = [error | {"path": keys[:1]} for error in body.get("errors", [])]
        body = {"data": dict.fromkeys(keys)} | ({"errors": errors} if errors else {})
    return Reply(recorded.status, body)


def _root_fields(body: Any) -> dict[str, str]:
    """Each root field's name, by its key in the reply."""
    try:
        operation = graphql.get_operation_ast(_parsed(body["query"]), body.get("operationName"))
    except (graphql.GraphQLError, KeyError, TypeError):
        return {}
    selections = operation.selection_set.selections if operation else ()
    return {
        (field.alias or field.name).value: field.name.value
        for field in selections
        if isinstance(field, graphql.FieldNode)
    }


@lru_cache(maxsize=128)
def _parsed(query: str) -> graphql.DocumentNode:
    return graphql.parse(query)


@lru_cache(maxsize=128)
def _validated(query: str) -> graphql.DocumentNode:
    try:
        document = _parsed(query)
    except graphql.GraphQLError as error:
        raise _bad_request("GRAPHQL_PARSE_FAILED", [error.message]) from None
    rules = [*graphql.specified_rules, graphql.NoSchemaIntrospectionCustomRule]
    if errors := graphql.validate(_schema(), document, rules):
        raise _bad_request("GRAPHQL_VALIDATION_FAILED", [error.message for error in errors])
    return document


def _bad_request(code: str, messages: Iterable[str]) -> Refusal:
    # RunPod's server quotes names with double quotes, graphql-core with single ones.
    errors = [{"message": message.replace("'", '"'), "extensions": {"code": code}} for message in messages]
    return Refusal(Reply(400, {"errors": errors}))


@cache
def _schema() -> graphql.GraphQLSchema:
    schema = graphql.build_schema((DATA / "runpod.graphql").read_text())
    # graphql-core 3.3 renamed the hook, and both versions route literals through it.
    vars(schema.type_map["DateTime"]).update(parse_value=_date_time, coerce_input_value=_date_time)
    return schema


def _date_time(value: Any) -> float:
    try:
        return parse_rfc3339(value)
    except (TypeError, ValueError):
        raise graphql.GraphQLError(f"DateTime cannot represent an invalid date-time-string {value}.") from None
