"""Expected failures in the program read as a message, not as a traceback."""

import functools
import os
import signal
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import pulumi

from ladder.errors import GpuladderError, labelled, local_failure

P = ParamSpec("P")
T = TypeVar("T")
# To Pulumi's language host: the program failed, and the reason has been shown.
_FAILED_AND_SAID_SO = 32


def refusing(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except GpuladderError as error:
            raise pulumi.RunError(labelled(error)) from None
        except OSError as error:
            raise pulumi.RunError(labelled(local_failure(error))) from None

    return wrapper


def fail_quietly_when_interrupted() -> None:
    """A current engine interrupts the program once a resource has failed. Only the providers have work to finish."""
    signal.signal(signal.SIGINT, lambda *_: os._exit(_FAILED_AND_SAID_SO))
