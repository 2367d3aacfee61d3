"""Says what `provision` would do, and does none of it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from gpuladder.core.checks import Check
from gpuladder.core.errors import GpuladderError, SettingsError
from gpuladder.core.names import StackName
from gpuladder.core.node_choice import why_no_group_is_sold
from gpuladder.core.reports import IntentInfo, Intents, Plan, PlannedRung
from gpuladder.engine.inputs import Inputs, inputs_for, quote_before_renting
from gpuladder.engine.passphrase import check_passphrase
from gpuladder.lanes.checks import duplicate_checks
from gpuladder.lanes.registry import all_specs
from gpuladder.lanes.settings import Settings
from gpuladder.machines.context import Context
from gpuladder.machines.flags import with_origins
from gpuladder.machines.logins import lacks_machine


def plan_provision(context: Context, name: StackName, changes: Mapping[str, str | None]) -> Plan:
    project, backend = context.project, context.backend

    def would_rent() -> bool:
        listed = backend.find(name.stack)
        return not listed or lacks_machine(backend.plain_state(listed), context.lanes)

    changes = with_origins(changes, project.own(name.stack), would_rent, context.reporter)
    return plan_for(context, name, inputs_for(name.stack, project.config(name.stack, changes), project.folder))


def plan_for(context: Context, name: StackName, inputs: Inputs, warnings: Sequence[str] = ()) -> Plan:
    backend, lanes = context.backend, context.lanes
    checks = [Check("passphrase", lambda: check_passphrase(backend, name.stack))]
    # Where the backend cannot be read, the passphrase's check says so.
    with suppress(GpuladderError):
        owner, token = inputs.request.settings.owner, backend.token_of(name.stack)
        checks += duplicate_checks(name.stack, owner, token, inputs.request.sites, lanes)
    quote = quote_before_renting(inputs, lanes, checks)
    rungs = tuple(PlannedRung(**dict(rung), note=note) for rung, note in quote.rungs)
    plan = Plan(rungs=rungs, notes=tuple(quote.notes), warnings=(*quote.warnings, *warnings), hours=quote.hours)
    if why := "\n".join(filter(None, [why_no_group_is_sold(rungs, inputs.request.settings.nodes), quote.why_empty])):
        raise SettingsError(why).with_result(plan)
    return plan


def describe_intents(settings: Settings) -> Intents:
    specs = [spec for spec in all_specs().values() if spec.describe_intent(settings) is not None]

    def describe(name: str) -> IntentInfo:
        plain = settings.replace(**{"intent": name, "gpu": None, "gpu_type": None, "gpu_count": None})
        return IntentInfo(
            intent=name,
            gpus={spec.name: " or ".join(map(str, spec.gpus(plain))) or None for spec in specs},
            details={key: value for spec in specs for key, value in (spec.describe_intent(plain) or {}).items()},
            translated_intent=settings.translations.get(name),
        )

    titles = {spec.name: spec.title for spec in specs}
    return Intents(intents=tuple(map(describe, settings.all_intents)), lane_titles=titles)
