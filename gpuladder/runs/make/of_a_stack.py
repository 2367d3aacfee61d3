"""`pulumi up` and `pulumi destroy` for a stack whose setting `job` names a job."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpuladder.config.instructions import Instructions
from gpuladder.core.errors import MachineError, SettingsError
from gpuladder.core.make_report import MakeReport
from gpuladder.core.tables import on_nodes, table
from gpuladder.engine.inputs import settings_for
from gpuladder.local.make_journal import journals_of
from gpuladder.machines.context import Context
from gpuladder.runs.make import control
from gpuladder.runs.make.plan import MakePlan
from gpuladder.runs.make.planning import plan_file
from gpuladder.runs.make.reading import MakeRequest, read_jobs

_ALL = "all"
_MOST_NAMED = 20


def plan_for_stack(context: Context, stack: str, config: Mapping[str, Any], *, is_preview: bool) -> MakePlan:
    """The stack's other settings lie under the file's. The file is in `uploadFrom`, or at or above the project."""
    project = context.project
    settings = settings_for(stack, config, project.folder, Instructions())
    if settings.job.run:
        raise SettingsError("Set `run` or `job`, not both.")
    listed = context.backend.find(stack)
    if listed and context.backend.plain_state(listed).lease:
        raise SettingsError(f"{stack} has a machine, which `job` would end. Destroy it first, or use another stack.")
    own = {key: value for key, value in project.own_as_changes(stack).items() if key != "job" and ":" not in key}
    named = [it.strip() for it in (settings.job.job_to_make or "").split(",")]
    folder = project.folder / Path(settings.upload_from).expanduser()
    request = MakeRequest(
        folder, names=[] if named == [_ALL] else named, is_dry_run=is_preview, stack=stack, stack_settings=own
    )
    return plan_file(context, read_jobs(request, context.reporter, context.project), request)


def preview(context: Context, plan: MakePlan) -> MakeReport:
    report = control.dry_run(context, plan)
    rows = [
        (job.name, job.action, on_nodes(job.offer or "-", job.nodes), job.reason) for job in report.jobs[:_MOST_NAMED]
    ]
    most = "" if report.max_cost is None else f"\nIt can cost at most ${report.max_cost:,.2f}."
    context.reporter.say(table(("job", "action", "offer", "why"), rows) + most)
    return report


def make_to_its_end(context: Context, plan: MakePlan) -> MakeReport:
    """`up` succeeds only if every job has."""
    report = control.make(context, plan, detach=False)
    if failed := [job for job in report.jobs if job.exit_status]:
        lines = (f"{job.name} is {job.state}: {job.detail or job.reason}" for job in failed[:_MOST_NAMED])
        raise MachineError("\n".join(lines))
    return report


def cancel_makes_of(context: Context, stack: str) -> None:
    for journal in journals_of(context.stores.project_id):
        if journal.is_unfinished and journal.about.get("stack") == stack:
            control.cancel(context, journal, ())
