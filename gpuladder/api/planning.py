"""What `provision` would do, said without doing any of it."""

from collections.abc import Mapping
from contextlib import suppress

from gpuladder.api.flags import with_origins
from gpuladder.api.machine_access import lacks_machine
from gpuladder.cli.output import Output
from gpuladder.config.settings import Settings
from gpuladder.core.checks import Check
from gpuladder.core.errors import GpuladderError, SettingsError
from gpuladder.core.names import StackName
from gpuladder.engine.backend import Backend
from gpuladder.engine.inputs import inputs_for, outlook
from gpuladder.engine.passphrase import check_passphrase
from gpuladder.engine.project import find_project
from gpuladder.lanes.checks import twin_checks
from gpuladder.lanes.ladder import wanted
from gpuladder.lanes.opened import Lanes
from gpuladder.lanes.quote import HEADER


def dry_run(name: StackName, changes: Mapping[str, str | None], out: Output) -> None:
    project = find_project()
    backend, lanes = Backend(project), Lanes(out)

    def rents() -> bool:
        listed = backend.find(name.stack)
        return not listed or lacks_machine(backend.plain_state(listed), lanes)

    changes = with_origins(changes, project.own(name.stack), rents, out.say)
    inputs = inputs_for(name.stack, project.config(name.stack, changes), project.folder)
    checks = [Check("passphrase", lambda: check_passphrase(backend, name.stack))]
    # Where the backend cannot be read, the passphrase's check says so.
    with suppress(GpuladderError):
        owner, token = inputs.request.settings.owner, backend.token_of(name.stack)
        checks += twin_checks(name.stack, owner, token, inputs.request.sites, lanes)
    found = outlook(inputs, lanes, checks)
    if not out.as_json:
        out.table(HEADER, found.rows())
    report = {"rungs": [rung.dump() | {"note": note} for rung, note in found.rungs]}
    out.report(
        report | {"notes": found.notes, "warnings": found.warnings},
        *found.notes,
        *(f"warning: {warning}" for warning in found.warnings),
    )


def list_intents(out: Output) -> None:
    try:
        project = find_project()
    except SettingsError:
        settings = Settings()
    else:
        settings = project.settings()
    rows = []
    for name, intent in settings.all_intents.items():
        plain = settings.model_copy(update={"intent": name, "gpu_type": None, "gpu_count": None})
        gcp, runpod = (" or ".join(map(str, wanted(plain, lane))) for lane in ("gcp", "runpod"))
        rows.append(
            {
                "intent": name,
                "gcpMachineType": intent.gcp_machine_type,
                "gcp": gcp or None,
                "runpod": runpod or None,
                "translatedIntent": settings.translations.get(name),
            }
        )
    if not out.as_json:
        columns = ("intent", "gcp", "runpod", "translatedIntent")
        out.table(("intent", "GCP", "RunPod", "translated to"), ([row[key] or "-" for key in columns] for row in rows))
    out.report({"intents": rows})
