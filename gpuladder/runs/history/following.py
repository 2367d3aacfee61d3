"""A run's curves, from its stores or as its machine reports them. Looking never starts, recovers or ends a machine."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from gpuladder.core.curves import of_all_attempts
from gpuladder.core.errors import CouldNotAskError, GpuladderError
from gpuladder.core.reconcile import NextStep
from gpuladder.core.run_files import RunCurves
from gpuladder.core.run_record import RunState
from gpuladder.runs.history.reading import StoredRun, read_stored
from gpuladder.runs.logs import RunLog
from gpuladder.runs.open_run import OpenRun, RunObservation
from gpuladder.runs.status import status_of

# A machine that is asked for a log from here on sends its metrics and its record alone.
_PAST_ANY_LOG = 1 << 40


def stored_curves(opened: OpenRun) -> RunCurves:
    return _as_curves(opened, _read(opened))


def follow(
    opened: OpenRun, on_news: Callable[[RunCurves], object], for_as_long_as: Callable[[], bool], *, with_log: bool
) -> None:
    """Returns once the attempt has ended or the connection is cut, and at once if the run is queued or not running."""
    if (earlier := _read(opened)).is_settled and opened.run.is_saved:
        on_news(_as_curves(opened, earlier))
        return
    try:
        observed = opened.observe()
    except GpuladderError:
        on_news(_as_curves(opened, earlier))
        raise

    def tell() -> None:
        """`results` was read once. What the machine has sent since is in this computer's store."""
        latest = read_stored(opened.context, opened.run, None)
        if latest.metrics.at < earlier.metrics.at:
            metrics = earlier.metrics
        else:
            metrics = of_all_attempts([earlier.metrics, latest.metrics]) if opened.run.results else latest.metrics
        stored = replace(latest, metrics=metrics, manifest=latest.manifest or earlier.manifest)
        now = replace(observed, run=opened.run) if observed.step == NextStep.WATCH else observed
        on_news(_as_curves(opened, stored, now))

    def on_metrics(attempt: int, written: bytes) -> None:
        opened.files_here.write_metrics(attempt, written)
        tell()

    tell()
    if observed.lookup_error and not observed.run.is_saved:
        raise observed.lookup_error
    record = observed.run.current
    if not (record and opened.has_readable_disk(observed.machine_state)) or observed.run.is_saved:
        return
    if record.state == RunState.QUEUED:
        return
    # A machine that releases itself cuts the connection. The next call tells what has become of it.
    with suppress(CouldNotAskError), opened.machine(observed) as remote:
        offsets = dict.fromkeys(range(1, opened.run.last_attempt + 1), _PAST_ANY_LOG)
        without_log = remote.read_log(offsets, lambda *_: None, follow_seconds=None, on_metrics=on_metrics)
        for news in RunLog(opened).follow(remote) if with_log else without_log:
            opened.learn(news)
            tell()
            if not for_as_long_as():
                return


def _read(opened: OpenRun) -> StoredRun:
    """A run that was pulled is read here alone, so it opens while `results` cannot be reached."""
    run = opened.run
    is_here = run.finished and run.current and run.current.pulled
    return read_stored(opened.context, run, None if is_here else opened.records.results)


def _as_curves(opened: OpenRun, stored: StoredRun, observed: RunObservation | None = None) -> RunCurves:
    status = status_of(opened, observed) if observed else None
    return RunCurves(
        **dict(stored.summary(opened.context.clock.now())) | ({"state": status.state} if status else {}),
        curves=stored.metrics.curves,
        machine_curves=stored.metrics.machine,
        unread=stored.metrics.unread,
        is_settled=stored.is_settled,
        detail=status.detail if status else "",
    )
