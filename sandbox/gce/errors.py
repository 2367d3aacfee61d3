"""Compute's two kinds of failure: a refused request, and an operation that ends in an error."""

import json
from typing import Any

from sandbox.calls import Refusal, Reply
from sandbox.credentials import GOOGLE_PROJECT
from sandbox.gce.catalog import region_of
from sandbox.situations import situations

Json = dict[str, Any]


def link_of(project: str) -> str:
    return f"https://www.googleapis.com/compute/v1/projects/{project}"


def project_in(path: str, default: str = GOOGLE_PROJECT) -> str:
    """A path that names no project is read in that of the request."""
    return path.partition("projects/")[2].partition("/")[0] or default


PROJECT = f"projects/{GOOGLE_PROJECT}"
LINK = link_of(GOOGLE_PROJECT)


class OperationFailure(Exception):
    """Ends an operation with the error fields of this body."""

    def __init__(self, body: Json) -> None:
        super().__init__(body["error"]["errors"][0]["code"])
        self.fields = {key: body[key] for key in ("httpErrorStatusCode", "httpErrorMessage", "error")}


def refusal(status: int, reason: str, message: str) -> Refusal:
    detail = {"message": message, "domain": "global", "reason": reason}
    return Refusal(Reply(status, {"error": {"code": status, "message": message, "errors": [detail]}}))


def invalid(field: str, value: object, why: str) -> Refusal:
    return refusal(400, "invalid", f"Invalid value for field '{field}': '{value}'. {why}")


def not_found(path: str) -> Refusal:
    return refusal(404, "notFound", f"The resource '{path}' was not found")


def already_exists(path: str) -> Refusal:
    return refusal(409, "alreadyExists", f"The resource '{path}' already exists")


def recorded(situation: str, zone: str = "us-central1-a", name: str = "vm") -> Reply:
    """The recorded reply, with this request's names in place of the recording's."""
    record = situations("gcp")[situation]
    text = json.dumps(record.body)
    for old, new in (
        ("projects/demo", PROJECT),
        ("project demo", f"project {GOOGLE_PROJECT}"),
        ("us-central1-a", zone),
        ("region us-central1", f"region {region_of(zone)}"),
        ('"us-central1"', f'"{region_of(zone)}"'),
        ("/vm", f"/{json.dumps(name)[1:-1]}"),
    ):
        text = text.replace(old, new)
    return Reply(record.status, json.loads(text))


def quota_exceeded(metric: str, limit: float, region: str | None) -> OperationFailure:
    info = {
        "metricName": f"compute.googleapis.com/{metric.lower()}",
        "limitName": f"{metric.replace('_', '-')}-per-project{'-region' if region else ''}",
        "limit": limit,
        "dimensions": {"region": region} if region else {"global": "global"},
    }
    where = f"in region {region}" if region else "globally"
    error = {
        "code": "QUOTA_EXCEEDED",
        "message": f"Quota '{metric}' exceeded.  Limit: {limit:.1f} {where}.",
        "errorDetails": [{"quotaInfo": info}],
    }
    return OperationFailure(recorded("quota_region").body | {"error": {"errors": [error]}})
