"""The inputs of the run that the engine has started."""

import functools
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

import pulumi
from pulumi.runtime.config import CONFIG, get_config_env

from gpuladder.config.parsing import bare_keys
from gpuladder.core.errors import GpuladderError, labelled, local_failure
from gpuladder.engine.inputs import Inputs, inputs_for
from gpuladder.engine.login import refuse_temporary_account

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


@refusing
def read_inputs() -> Inputs:
    refuse_temporary_account(Path.cwd())
    config = bare_keys(get_config_env() | CONFIG.get(), pulumi.get_project())
    return inputs_for(pulumi.get_stack(), config, Path.cwd())
