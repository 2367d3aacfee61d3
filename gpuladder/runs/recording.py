"""Puts a run's beginning and its end on record."""

import os
import subprocess

from gpuladder.config.envfile import exported
from gpuladder.core.errors import GpuladderError, LockedError
from gpuladder.core.reconcile import close
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import RunState, notify_variables
from gpuladder.machines.context import Context
from gpuladder.runs.open_run import OpenRun
from gpuladder.runs.variables import split_variables
from gpuladder.store.access import StoreAccess
from gpuladder.store.records import RunRecords

_NOTIFY_SECONDS = 60


def records_in(context: Context, results: StoreAccess | None) -> RunRecords:
    return RunRecords(context.stores.local, context.stores.results(results) if results else None)


def begin(context: Context, run: RunHistory, results: StoreAccess | None, earlier_runs: int) -> RunRecords:
    """Makes the run its name's latest, unless the name has had more than `earlier_runs` by now."""
    records = records_in(context, results)
    if not records.begin(run, earlier_runs):
        records.decide(close(run, RunState.CANCELLED, "another run took its name first", run.created).run, after=run)
        raise LockedError(f"Another command has started a run on {run.name} at the same moment.")
    return records


def record_end(opened: OpenRun, run: RunHistory) -> bool:
    """Raises unless some store has it afterwards. A machine that went before that would look lost.

    Returns whether that is the store from which other computers would recover the run."""
    is_our_decision, is_known_to_all = run.closed and not opened.run.closed, not run.is_recorded_elsewhere
    if is_our_decision and run.is_recorded_elsewhere:
        return False
    if is_our_decision:
        was_reported = opened.run.finished
        opened.decide(run)
        if not (was_reported or run.is_replaced):
            _notify(opened, run)
    else:
        opened.run = run
        try:
            opened.context.stores.local.copy(run)
        except GpuladderError:
            if not run.is_in_store:
                raise
        try:
            # A run that its machine has saved to `results` has its end in the manifest there.
            if run.results and not run.is_in_store:
                opened.records.deciding.copy(run)
        except GpuladderError:
            is_known_to_all = False
    if run.is_saved and run.current and not run.current.may_be_continued:
        opened.files_here.drop_what_attempts_need()
    return is_known_to_all


def _notify(opened: OpenRun, run: RunHistory) -> None:
    """A run that has ended with no machine left to say so is reported from here, with the .env that it was given."""
    try:
        secrets = opened.secrets
    except GpuladderError:
        return
    if run.current and (command := secrets.settings.job.notify):
        variables = exported(secrets.payload.env or {}) | notify_variables(opened.display_name, run.current)
        given, hidden = split_variables(secrets.settings)
        try:
            subprocess.run(
                ["bash", "-c", command],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=os.environ | variables | given | hidden,
                timeout=_NOTIFY_SECONDS,
                check=True,
            )
        except subprocess.SubprocessError:
            opened.context.reporter.warn(
                "`notify` failed on this computer, where it ran because the run has no machine"
            )
