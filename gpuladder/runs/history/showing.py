"""`show`: all that is on record of one run."""

from gpuladder.core.errors import GpuladderError
from gpuladder.core.history import RunDetails
from gpuladder.core.phases import phases_of
from gpuladder.core.run_record import AttemptRecord, with_hashes
from gpuladder.runs.finding import results_access_of
from gpuladder.runs.history.reading import read_stored
from gpuladder.runs.logs import RunLog
from gpuladder.runs.open_run import OpenRun
from gpuladder.runs.status import status_of


def show(opened: OpenRun) -> RunDetails:
    """The machine of a run that is not saved yet is asked for its latest metrics. None is started for that."""
    context, run, status = opened.context, opened.run, None
    if not run.is_saved:
        try:
            observed = opened.observe()
            status = status_of(opened, observed)
            if not observed.run.is_in_store:
                RunLog(opened).catch_up(observed)
            run = opened.run
        except GpuladderError as error:
            context.reporter.warn(f"this is the last that is known of the run, since it could not be asked: {error}")
    access = results_access_of(context, run, opened.state_with_its_key) if run.results else None
    stored, now = read_stored(context, run, context.stores.results(access) if access else None), context.clock.now()
    run, manifest = stored.run, stored.manifest
    record = run.record or AttemptRecord(run.id, run.attempt)
    return RunDetails(
        **dict(stored.summary(now)) | ({"state": status.state} if status else {}),
        command=stored.command,
        cluster=(run.job and run.job.cluster) or "",
        commit=record.commit,
        branch=record.branch,
        tree=record.tree,
        image=run.image,
        secrets=run.secrets,
        inputs=tuple(with_hashes(run.inputs, run.record)),
        environment=manifest.environment if manifest else None,
        machine=run.claim.rung.name if run.claim else "",
        attempts=record.attempt,
        tried=run.claim.selection.attempts if run.claim and not run.is_guest else (),
        exit_code=record.exit_code,
        phases=tuple(phases_of(run, now)),
        curves=stored.metrics.curves,
        machine_curves=stored.metrics.machine,
        unread=stored.metrics.unread,
    )
