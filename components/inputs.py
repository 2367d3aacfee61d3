"""Everything that a run starts from, read and checked before any resource is declared."""

import getpass
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from components.payload import Payload, check_agent, objection_to_renting, read_payload
from ladder.config import parse_settings
from ladder.errors import SettingsError
from ladder.names import parse_stack
from ladder.order import Request, request_for
from providers.lanes import Lanes
from providers.settings_file import stack_config
from providers.survey import Survey, survey


@dataclass(frozen=True)
class Inputs:
    request: Request
    payload: Payload
    # Whether this clone has settings of the stack's own.
    has_settings: bool


def inputs_for(stack: str, config: Mapping[str, Any], project: Path) -> Inputs:
    parse_stack(stack)
    settings = parse_settings(config, os.environ, getpass.getuser())
    payload, objection = Payload(), None
    # Stopping a machine must work whatever state the .env or the agent is in.
    if settings.bootstrap and not settings.stopped:
        check_agent()
        payload = read_payload(settings, project)
        objection = objection_to_renting(settings, payload, project)
    return Inputs(request_for(stack, settings, os.environ, objection), payload, bool(stack_config(project, stack)))


def outlook(inputs: Inputs, lanes: Lanes) -> Survey:
    settings = inputs.request.settings
    if inputs.request.objection:
        raise SettingsError(inputs.request.objection)
    found = survey(inputs.request, lanes)
    missing = [name for name in settings.required_env if not (inputs.payload.env or {}).get(name)]
    if missing and settings.bootstrap:
        found.warnings.append(f"Preflight will fail: {settings.env_file} does not set {', '.join(missing)}.")
    return found
