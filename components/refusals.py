"""Expected failures in the program read as a message, not as a traceback."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import pulumi

from ladder.errors import GpuladderError, labelled

P = ParamSpec("P")
T = TypeVar("T")


def refusing(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except GpuladderError as error:
            raise pulumi.RunError(labelled(error)) from None

    return wrapper
