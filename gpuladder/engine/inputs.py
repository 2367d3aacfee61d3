"""Everything that a run starts from, read and checked before any resource is declared."""

import getpass
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuladder.config.parsing import parse_settings
from gpuladder.config.settings_file import refuse_misread_values, stack_config
from gpuladder.core.checks import Check
from gpuladder.core.errors import SettingsError
from gpuladder.core.names import parse_stack
from gpuladder.core.order import Request, request_for
from gpuladder.core.terms import hold_in
from gpuladder.lanes.opened import Lanes
from gpuladder.lanes.quote import Survey, survey
from gpuladder.local.payload import Payload, check_agent, folder_of, read_payload, source_of


@dataclass(frozen=True)
class Inputs:
    request: Request
    payload: Payload
    # Whether this clone has settings of the stack's own.
    has_settings: bool


def inputs_for(stack: str, config: Mapping[str, Any], project: Path, environ: Mapping[str, str] = os.environ) -> Inputs:
    parse_stack(stack)
    refuse_misread_values(project, stack)
    settings = parse_settings(config, environ, getpass.getuser())
    bootstrap = hold.bootstrap if (hold := hold_in(environ)) else "as set"
    payload, source = Payload(), None
    if bootstrap != "as set":
        settings = settings.model_copy(update={"bootstrap": bootstrap == "as saved"})
        payload = Payload(folder=folder_of(settings), as_saved=True)
    # Stopping a machine must work whatever state the .env or the agent is in.
    elif settings.bootstrap and not settings.stopped:
        check_agent()
        payload = read_payload(settings, project)
        source = source_of(settings, payload, project)
    request = request_for(stack, settings, environ, source=source)
    return Inputs(request, payload, bool(stack_config(project, stack)))


def outlook(inputs: Inputs, lanes: Lanes, more_checks: Iterable[Check] = ()) -> Survey:
    from gpuladder.lanes.checks import check_before_renting

    settings = inputs.request.settings
    if inputs.request.objection:
        raise SettingsError(inputs.request.objection)
    warnings = check_before_renting(inputs.request, inputs.request.sites, lanes, more_checks)
    found = survey(inputs.request, lanes)
    found.warnings += warnings
    missing = [name for name in settings.required_env if not (inputs.payload.env or {}).get(name)]
    if missing and settings.bootstrap:
        found.warnings.append(f"Preflight will fail: {settings.env_file} does not set {', '.join(missing)}.")
    return found
