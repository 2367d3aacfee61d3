"""`show`: all that is on record of one run."""

from collections.abc import Iterator

from gpuladder.core.errors import GpuladderError
from gpuladder.core.history import Phase, RunDetails
from gpuladder.core.run_history import RunHistory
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
        command=run.job.run if run.job else manifest.command if manifest else "",
        commit=record.commit,
        branch=record.branch,
        tree=record.tree,
        image=run.image,
        secrets=run.secrets,
        inputs=tuple(with_hashes(run.inputs, run.record)),
        environment=manifest.environment if manifest else None,
        machine=run.claim.rung.name if run.claim else "",
        attempts=record.attempt,
        exit_code=record.exit_code,
        phases=tuple(phases_of(run, now)),
        curves=stored.metrics.curves,
        machine_curves=stored.metrics.machine,
        unread=stored.metrics.unread,
    )


def phases_of(run: RunHistory, now: float) -> Iterator[Phase]:
    """Their costs add up to the run's."""
    if run.lost:
        yield Phase(name="machines that were lost", seconds=None, cost=round(sum(it.dollars for it in run.lost), 4))
    if not (run.claim and (record := run.current)):
        return
    since, end = run.billed_from, (record.ended_at if record.final else None) or min(now, run.expires or now)
    # The record has only the first attempt's start.
    started = record.started_at if record.started_at and record.started_at >= (record.taken_at or 0) else None
    ends = {
        "boot and install": None if run.is_guest else record.taken_at,
        "inputs" if not run.is_guest else "code, install and inputs": started or (None if record.started_at else end),
        "the command": end if record.started_at else None,
    }
    for name, until in ends.items():
        if until and until > since:
            yield Phase(
                name=name, seconds=until - since, cost=round(run.claim.cost_per_hour * (until - since) / 3600, 4)
            )
            since = until
    if record.traffic_dollars:
        yield Phase(name="traffic", seconds=None, cost=round(record.traffic_dollars, 4))
