"""The clouds that the sandbox stands in for. To add one, add its package here."""

from functools import cache
from importlib import import_module
from typing import Any

from sandbox.stand_in import StandIn

PACKAGES = [
    "sandbox.gce",
    "sandbox.runpod",
    "sandbox.vast",
    "sandbox.aws",
]


@cache
def all_stand_ins() -> tuple[type[StandIn[Any]], ...]:
    return tuple(import_module(f"{package}.stand_in").STAND_IN for package in PACKAGES)
