"""Leaves the note by which a later run finds a machine that is up."""

import os
from pathlib import Path

from gpuladder.config.instructions import document_in
from gpuladder.config.settings_file import project_outline
from gpuladder.core.records import Claim, Presence
from gpuladder.engine.inputs import Inputs
from gpuladder.engine.plan import UpPlan
from gpuladder.engine.project import ProjectFolder
from gpuladder.local.known_machines import KnownMachine, forget_machine, known_machines, remember_machine
from gpuladder.machines.fit import disk_sizes, setting_digests
from gpuladder.machines.stores import ProjectStores


def note_machine(inputs: Inputs, plan: UpPlan, claim: Claim, presence: Presence, expires: int) -> None:
    """For the program, once a machine is ready. One that is neither kept nor lingers takes no other run."""
    if claim.machine.members:
        # Only `pulumi up` starts a run on every node.
        return
    settings, run, folder = inputs.request.settings, plan.run.history if plan.run else None, Path.cwd()
    project = ProjectStores(ProjectFolder(folder, str(project_outline(folder).get("name", "")))).project_id
    is_kept = run is None or run.keep
    known = next((it for it in known_machines(project) if it.claim.machine.id == claim.machine.id), None)
    if inputs.payload.as_saved or document_in(os.environ).held_terms or not (is_kept or (plan.run and plan.run.start)):
        # This `up` has not given the machine its settings, so the note goes on saying what an earlier one gave it.
        if known:
            remember_machine(known.model_copy(update={"presence": presence, "expires": expires, "is_kept": is_kept}))
    elif is_kept or (run and run.linger_seconds):
        is_starting = run and plan.run and plan.run.start
        machine = KnownMachine(
            project=project,
            owner=settings.owner,
            claim=claim,
            presence=presence,
            expires=expires,
            is_kept=is_kept,
            setting_digests=setting_digests(settings),
            sizes_gb=disk_sizes(settings),
            overrides=plan.overrides,
            repo=settings.repo if settings.repo_auth != "upload" else None,
            results=run.results if run and is_starting else known.results if known else None,
            results_has_conditional_writes=run is None or run.results_has_conditional_writes,
            store_prefix=run.store_prefix if run and is_starting else "",
        )
        remember_machine(machine)
    else:
        forget_machine(claim.marker.token)
