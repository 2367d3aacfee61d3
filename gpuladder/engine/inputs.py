"""Everything that a run starts from, read and checked before any resource is declared."""

import getpass
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from gpuladder.config.instructions import Instructions, instructions_in
from gpuladder.config.settings_file import refuse_misread_values, stack_config
from gpuladder.core.checks import Check
from gpuladder.core.errors import SettingsError
from gpuladder.core.names import machine_name, parse_stack
from gpuladder.core.pinned_inputs import InputSource, PinnedInput
from gpuladder.lanes.ladder import Request, request_for
from gpuladder.lanes.offers import ladder_for
from gpuladder.lanes.opened import Lanes
from gpuladder.lanes.quote import LadderQuote, quote_ladder
from gpuladder.lanes.settings import Settings, parse_settings
from gpuladder.lanes.traffic import expected_traffic
from gpuladder.lanes.trust import needs_of_inputs
from gpuladder.local.payload import Payload, check_agent, folder_of, read_payload, source_of
from gpuladder.store.access import StoreAccess


@dataclass(frozen=True)
class Inputs:
    request: Request
    payload: Payload
    # Whether this clone has settings of the stack's own.
    has_settings: bool
    # Set where a run is to save to `results`.
    store: StoreAccess | None = None

    def fetching(self, pins: Sequence[PinnedInput], sources: Mapping[str, InputSource]) -> "Inputs":
        """For a run with these inputs, which decide what each offer costs and which hosts may have it."""
        request, options = self.request, self.store.options if self.store else {}
        changes = {
            "traffic": expected_traffic(pins, sources, self.store),
            "secrets_needed": needs_of_inputs(sources, request.settings, options.values()),
        }
        return replace(self, request=request.model_copy(update=changes))


def inputs_for(
    stack: str, config: Mapping[str, Any], project: Path, instructions: Instructions | None = None
) -> Inputs:
    """The inputs of gpuladder's own program, from a stack's Pulumi config."""
    instructions = instructions or instructions_in(os.environ)
    settings = settings_for(stack, config, project, instructions)
    return inputs_from(stack, settings, project, instructions, bool(stack_config(project, stack)))


def settings_for(stack: str, config: Mapping[str, Any], project: Path, instructions: Instructions) -> Settings:
    parse_stack(stack)
    refuse_misread_values(Settings, project, stack)
    settings = parse_settings(config, os.environ, getpass.getuser(), instructions)
    machine_name(stack, settings.name_prefix)
    return settings


def inputs_from(
    stack: str, settings: Settings, project: Path, instructions: Instructions, has_settings: bool = False
) -> Inputs:
    bootstrap = instructions.held_terms.bootstrap if instructions.held_terms else "as set"
    payload, source = Payload(), None
    if bootstrap != "as set":
        settings = settings.model_copy(update={"bootstrap": bootstrap == "as saved"})
        payload = Payload(folder=folder_of(settings), as_saved=True)
    # Stopping a machine must work whatever state the .env or the agent is in.
    elif settings.bootstrap and not settings.stopped:
        check_agent()
        payload = read_payload(settings, project)
        source = source_of(settings, payload, project)
    request = request_for(stack, settings, os.environ, source=source, instructions=instructions)
    return Inputs(request, payload, has_settings)


def quote_before_renting(inputs: Inputs, lanes: Lanes, more_checks: Iterable[Check] = ()) -> LadderQuote:
    """Makes the checks that come before renting, and returns the ladder with its prices. It rents nothing."""
    from gpuladder.lanes.checks import check_before_renting
    from gpuladder.store.opening import check_store

    settings = inputs.request.settings
    if inputs.request.settings_error:
        raise SettingsError(inputs.request.settings_error)
    if inputs.store:
        more_checks = [*more_checks, Check("results", partial(check_store, inputs.store))]
    ladder = ladder_for(inputs.request, lanes)
    request = ladder.put_into(inputs.request)
    warnings = check_before_renting(request, request.sites, lanes, more_checks)
    quote = quote_ladder(request, lanes, ladder)
    quote.warnings += warnings
    missing = [name for name in settings.required_env if not (inputs.payload.env or {}).get(name)]
    if missing and settings.bootstrap:
        quote.warnings.append(f"Preflight will fail: {settings.env_file} does not set {', '.join(missing)}.")
    return quote
