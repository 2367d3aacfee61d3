"""Requests and replies in each service's protocol, by botocore's models."""

import json
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from botocore.model import OperationNotFoundError
from moto.core.parse import PROTOCOL_PARSERS
from moto.core.serialize import XFormedAttributePicker, get_serializer_class
from moto.core.utils import get_service_model
from moto.ec2.responses import EC2Response

from sandbox.aws.policy import wildcards
from sandbox.calls import Reply
from sandbox.situations import situations

Json = dict[str, Any]
T = TypeVar("T")

# By the name in a signature, which is also the prefix of IAM's actions: botocore's name, and the protocol.
SERVICES = {
    "ec2": ("ec2", "ec2"),
    "sts": ("sts", "query"),
    "ssm": ("ssm", "json"),
    "servicequotas": ("service-quotas", "json"),
    "pricing": ("pricing", "json"),
}
_XML, _JSON = {"Content-Type": "text/xml;charset=UTF-8"}, {"Content-Type": "application/x-amz-json-1.1"}


class AwsError(Exception):
    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(code)
        self.code, self.message, self.status = code, message, status


def recorded(name: str, service: str = "ec2", **words: object) -> AwsError:
    """An error of aws-errors.json, which gives EC2's form, and another protocol's where that differs."""
    situation = situations("aws")[name]
    error = {"status": situation.status} | situation.body | situation.body.get(SERVICES[service][1], {})
    message = error["message"].format_map(situation.body.get("example", {}) | words)
    return AwsError(error["code"], message, error["status"])


@dataclass
class Request:
    service: str
    region: str
    action: str
    # As it was sent, if it was sent as a form.
    form: dict[str, str]
    params: Json

    @classmethod
    def read(cls, service: str, region: str, headers: Mapping[str, str], body: bytes) -> "Request":
        is_json = SERVICES[service][1] == "json"
        form = {} if is_json else dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
        action = headers.get("X-Amz-Target", "").rpartition(".")[2] if is_json else form.get("Action", "")
        return cls(service, region, action, form, {})

    def parse(self, body: bytes) -> None:
        try:
            parser: Any = PROTOCOL_PARSERS[SERVICES[self.service][1]]
            self.params = parser(self._model).parse({"values": self.form, "body": body, "headers": {}})
        except OperationNotFoundError:
            raise recorded("unknown_action", self.service, action=self.action) from None
        except ValueError as error:
            raise AwsError("InvalidParameterValue", str(error)) from None

    def answer(self, result: object) -> Reply:
        name, protocol = SERVICES[self.service]
        if protocol == "json":
            return Reply(200, json.dumps(result), _JSON)
        picker = XFormedAttributePicker(response_transformers=EC2Response.RESPONSE_KEY_PATH_TO_TRANSFORMER)
        return Reply(
            200, get_serializer_class(name, protocol)(self._model, value_picker=picker).serialize(result)["body"], _XML
        )

    def refuse(self, error: AwsError) -> Reply:
        id, fields = uuid.uuid4(), f"<Code>{error.code}</Code><Message>{escape(error.message)}</Message>"
        match SERVICES[self.service][1]:
            case "json":
                return Reply(error.status, json.dumps({"__type": error.code, "message": error.message}), _JSON)
            case "query":
                body = f"<ErrorResponse><Error>{fields}</Error><RequestId>{id}</RequestId></ErrorResponse>"
            case _:
                body = f"<Response><Errors><Error>{fields}</Error></Errors><RequestID>{id}</RequestID></Response>"
        return Reply(error.status, body, _XML)

    def require(self, name: str) -> Any:
        if name not in self.params:
            raise AwsError("MissingParameter", f"The request must contain the parameter {name}")
        return self.params[name]

    def filtered(self, items: Sequence[T], values_of: Callable[[T, str], object]) -> list[T]:
        """EC2's filters. `values_of` raises KeyError for an unknown filter."""
        for each in self.params.get("Filters", []):
            wanted = wildcards(*each.get("Values", []))
            try:
                items = [item for item in items if _matches(values_of(item, each["Name"]), wanted)]
            except KeyError:
                raise AwsError("InvalidParameterValue", f"The filter '{each['Name']}' is invalid") from None
        return list(items)

    def page(self, name: str, items: Sequence[object], most: int, page_size: int) -> Json:
        """`most` is the API's own limit. A page may always be shorter than was asked for."""
        asked, token = self.params.get("MaxResults", most), self.params.get("NextToken") or "0"
        if not 1 <= asked <= most:
            raise AwsError("InvalidMaxResults", f"Value ( {asked} ) for parameter maxResults is invalid.")
        if not token.isdecimal():
            raise AwsError("InvalidPaginationToken", "The pagination token is invalid.")
        end = int(token) + min(asked, page_size)
        return {name: items[int(token) : end]} | ({"NextToken": str(end)} if end < len(items) else {})

    @property
    def _model(self) -> Any:
        return get_service_model(SERVICES[self.service][0]).operation_model(self.action)


def tags_for(params: Json, resource_type: str) -> dict[str, str]:
    """The tags that a create puts on one type of resource."""
    asked = [each for each in params.get("TagSpecifications", []) if each.get("ResourceType") == resource_type]
    return {tag["Key"]: tag.get("Value", "") for each in asked for tag in each.get("Tags", [])}


def _matches(found: object, wanted: re.Pattern[str]) -> bool:
    values = [value for value in (found if isinstance(found, list) else [found]) if value is not None]
    return any(wanted.fullmatch(str(value).lower() if isinstance(value, bool) else str(value)) for value in values)
