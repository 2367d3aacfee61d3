"""Vast's refusals."""

from typing import Any

from sandbox.calls import Refusal, Reply
from sandbox.situations import situations


def recorded(situation: str, **changes: Any) -> Reply:
    known = situations("vast")[situation]
    return Reply(known.status, known.body | changes if changes else known.body)


def refusal(situation: str, **changes: Any) -> Refusal:
    return Refusal(recorded(situation, **changes))


def invalid(reason: str) -> Refusal:
    return refusal("invalid_args", msg=f"error 400/3467: Invalid args: {reason}")


def invalid_query(reason: str) -> Refusal:
    return refusal("invalid_request", msg=f"Error in query parameters: {reason}")
