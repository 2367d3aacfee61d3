"""What all our dynamic providers share."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from pulumi.dynamic import ResourceProvider
from pulumi.output import contains_unknowns

from gpuladder.core.errors import GpuladderError, local_failure, reported_class
from gpuladder.engine.cost_book import CostBook
from gpuladder.engine.internals.engine_process import operation_id
from gpuladder.engine.internals.provider_host import is_provider_host
from gpuladder.engine.messages import encode_error
from gpuladder.engine.provider_process import engine_caller
from gpuladder.lanes.opened import Lanes
from gpuladder.remote.own_ssh import keep_logins
from gpuladder.remote.recent_logins import RECENT_LOGINS

P = ParamSpec("P")
T = TypeVar("T")
Props = dict[str, Any]

# One per provider process. It lives outside the providers, because they are pickled into the state.
CALLER = engine_caller()
COSTS = CostBook(Path(), CALLER)
LANES = Lanes(CALLER, keep_record=COSTS.add)


def share_logins() -> None:
    """Only in the providers' process. The program imports this module too, and so may a user's own code."""
    if is_provider_host():
        keep_logins(operation_id)
        RECENT_LOGINS.seconds = 3


share_logins()


class Provider(ResourceProvider):
    """Subclasses hold no state, and never move: the state names them by module and class."""

    serialize_as_secret_always = False


def plain_errors(method: Callable[P, T]) -> Callable[P, T]:
    """Makes Pulumi show an error's message alone. It would format anything that a provider raises as a traceback."""

    @functools.wraps(method)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except (GpuladderError, OSError) as error:
            sys.tracebacklimit = 0
            cause = local_failure(error) if isinstance(error, OSError) else error
            raise type(reported_class(cause).__name__, (Exception,), {"__module__": "builtins"})(
                encode_error(cause)
            ) from None

    return wrapper


def unknown(value: object) -> bool:
    """Whether any part of the value is still unknown, as happens in a preview."""
    return bool(contains_unknowns(value))
