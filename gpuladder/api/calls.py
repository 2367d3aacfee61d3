"""What every public method of the API shares."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from gpuladder.core.advice import for_the_command
from gpuladder.core.errors import GpuladderError, local_failure
from gpuladder.core.events import Event

P = ParamSpec("P")
T = TypeVar("T")
OnEvent = Callable[[Event], object]


def api_call(method: Callable[P, T]) -> Callable[P, T]:
    """Makes a failure of this computer's disk one of our errors, and has every error advise our own commands."""

    @functools.wraps(method)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except OSError as error:
            raise local_failure(error) from error
        except GpuladderError as error:
            error.args = (for_the_command(str(error)),)
            raise

    return wrapper
