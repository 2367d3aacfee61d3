"""Filters and pages of list calls."""

import base64
import re
from collections.abc import Mapping

from sandbox.gce.errors import Json, invalid

_TERM = re.compile(
    r"""\s*(?:AND\s+)?\(?\s*(?P<field>labels\.[\w-]+|name|status|id|targetId)\s*(?P<test>!=|=|:)\s*
        (?:"(?P<double>[^"]*)"|'(?P<single>[^']*)'|(?P<bare>[\w*-]+))\s*\)?\s*""",
    re.VERBOSE,
)


def page(resources: list[Json], query: Mapping[str, str]) -> tuple[list[Json], Json]:
    """The resources on the page asked for, and the reply's nextPageToken, if any."""
    terms = _parse(query.get("filter", "").strip())
    size = query.get("maxResults", "500")
    if not size.isdecimal() or int(size) > 500:
        raise invalid("maxResults", size, "Must be between 0 and 500.")
    try:
        start = int(base64.urlsafe_b64decode(query.get("pageToken", "")) or 0)
    except ValueError:
        raise invalid("pageToken", query["pageToken"], "Supplied restart token is not valid.") from None
    end = start + (int(size) or 500)
    found = [resource for resource in resources if all(_holds(term, resource) for term in terms)]
    token = base64.urlsafe_b64encode(str(end).encode()).decode()
    return found[start:end], {"nextPageToken": token} if end < len(found) else {}


def _parse(expression: str) -> list[re.Match[str]]:
    terms, position = [], 0
    while position < len(expression):
        if not (term := _TERM.match(expression, position)):
            raise invalid("filter", expression, "Invalid list filter expression.")
        terms.append(term)
        position = term.end()
    return terms


def _holds(term: re.Match[str], resource: Json) -> bool:
    field, _, label = term["field"].partition(".")
    actual = resource.get("labels", {}).get(label) if label else resource.get(field)
    wanted = term["double"] or term["single"] or term["bare"] or ""
    if term["test"] == ":" and wanted == "*":
        return actual is not None
    return (actual == wanted) != (term["test"] == "!=")
