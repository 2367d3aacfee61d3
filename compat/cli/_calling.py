"""The release's commands printed their results. These make today's call, and print what it returns."""

from collections.abc import Callable

from cli.output import Output
from gpuladder.api.context import Context
from gpuladder.core.records import Record
from gpuladder.engine.project_setup import find_project
from gpuladder.local.clock import CallbackClock


def context_of(out: Output) -> Context:
    return Context(find_project(), CallbackClock(out.on_event))


def show(out: Output, operation: Callable[..., Record], *arguments: object) -> None:
    out.show(lambda: operation(context_of(out), *arguments))
