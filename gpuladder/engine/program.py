"""What a Pulumi program needs from the engine that runs it: its inputs, and a way to report and to fail."""

import functools
import os
import signal
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import pulumi

from gpuladder.config.instructions import instructions_in
from gpuladder.config.parsing import bare_keys
from gpuladder.core.caller import Caller
from gpuladder.core.errors import GpuladderError, SettingsError, local_failure, reported_class
from gpuladder.core.events import Event, Transferred, Warned
from gpuladder.core.names import component_id, component_machine_name
from gpuladder.engine.inputs import Inputs, inputs_from
from gpuladder.engine.internals.language_host import FAILED_WITH_REASON_SHOWN, all_config
from gpuladder.engine.login import refuse_temporary_account
from gpuladder.engine.messages import Failure, encode, encode_error
from gpuladder.lanes.settings import Settings, with_default_variables
from gpuladder.local.caller import caller_here

P = ParamSpec("P")
T = TypeVar("T")


def program_caller() -> Caller:
    """Reports through Pulumi's log."""
    return caller_here(_log)


def _log(event: Event) -> None:
    if isinstance(event, Transferred) and not event.is_worth_a_line:
        return
    log = pulumi.log.warn if isinstance(event, Warned) else pulumi.log.info
    log(encode(event, event.text))


def error_text(error: GpuladderError) -> str:
    return f"{reported_class(error).__name__}: {encode_error(error)}"


def fails_without_traceback(function: Callable[P, T]) -> Callable[P, T]:
    """Wraps a function so that Pulumi shows an expected error as a message alone."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except GpuladderError as error:
            raise pulumi.RunError(error_text(error)) from None
        except OSError as error:
            raise pulumi.RunError(error_text(local_failure(error))) from None

    return wrapper


def fail_quietly_when_interrupted() -> None:
    """Exits without a traceback on SIGINT, which a current engine sends once a resource has failed."""
    signal.signal(signal.SIGINT, lambda *_: os._exit(FAILED_WITH_REASON_SHOWN))


def announce_failure_of(step: str, failure: GpuladderError) -> None:
    """Tells the API what that step's failure would mean, since pulumi-command reports only what the step prints."""
    if text := encode(Failure.of(failure, step), ""):
        pulumi.log.info(text)


def stack_config_now() -> dict[str, Any]:
    """As the engine has decrypted it, with our own keys bare."""
    return bare_keys(all_config(), pulumi.get_project())


@fails_without_traceback
def component_inputs(
    name: str, kind: str, opts: pulumi.ResourceOptions | None, settings: Settings, plain_name: bool = False
) -> Inputs:
    """The inputs of a component in anybody's stack. Its machine is named after the stack and the component."""
    refuse_temporary_account(Path.cwd())
    if settings.job.run or settings.job.job_to_make:
        key = "run" if settings.job.run else "job"
        raise SettingsError(
            f"{kind} starts no run. Leave `{key}` out, or use a project that `gpuladder init` has made."
        )
    stack, parent = pulumi.get_stack(), opts.parent.pulumi_resource_type if opts and opts.parent else ""
    inputs = inputs_from(stack, with_default_variables(settings, os.environ), Path.cwd(), instructions_in(os.environ))
    component = component_id(name, pulumi.get_project(), stack, parent, kind)
    names = {"component": component}
    if not plain_name:
        names["given_name"] = component_machine_name(stack, component, settings.name_prefix)
    return replace(inputs, request=inputs.request.model_copy(update=names))
