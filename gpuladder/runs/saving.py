"""The gate's step before the guard: a machine's runs are ended, and their results are saved or found to be safe."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gpuladder.core.errors import CouldNotAskError, GpuladderError, GuardError
from gpuladder.core.names import short_name
from gpuladder.core.reconcile import NextStep
from gpuladder.core.run_record import EndReason, RunState
from gpuladder.engine.state import StackState
from gpuladder.machines.context import Context
from gpuladder.runs.finding import runs_of
from gpuladder.runs.logs import RunLog, with_its_log_kept
from gpuladder.runs.missing_outputs import explain
from gpuladder.runs.open_run import OpenRun, RunObservation
from gpuladder.runs.status import observe_even_if_stopped

# As the watchdog allows after an expiry.
_LEAST_SECONDS = 120


def save_results(context: Context, state: StackState, reason: EndReason, fetch: bool) -> None:
    """Raises GuardError unless the machine can go with nothing lost.

    With `fetch`, outputs that are on it alone are brought here. `terminate` does that too where none were named."""
    with _as_guard_errors():
        # A lost attempt that is saved proves nothing: the next may be running, unknown to this computer.
        runs = [run for run in runs_of(context, state) if not (run.finished and run.is_saved)]
        runs = [run for run in runs if not run.is_guest or run.is_on(state.claim)]
        # Those that came last are ended first, or one in the queue would start as another ends.
        runs.sort(key=lambda run: -run.placed_at)
        # Nothing is ended where the machine could not go afterwards. A lone run is observed only once.
        for run in runs if len(runs) > 1 else ():
            with OpenRun(context, run) as opened:
                _refuse_to_end(state, opened.observe(), reason)
        for run in runs:
            with OpenRun(context, run) as opened:
                _save(opened, state, reason, fetch)


@contextmanager
def _as_guard_errors() -> Iterator[None]:
    try:
        yield
    except GuardError:
        raise
    except (GpuladderError, OSError) as error:
        raise GuardError(f"The results of its run could not be saved: {error}") from None


def _refuse_to_end(state: StackState, observed: RunObservation, reason: EndReason) -> None:
    run = observed.run
    if reason != EndReason.CANCEL or observed.step != NextStep.WATCH or observed.lookup_error or run.is_saved:
        return
    if run.is_guest and run.name != state.name.stack:
        name = short_name(run.name)
        raise GuardError(
            f"The run {run.id} of {name} is live on it. `gpuladder wait {name}` follows it, "
            f"and `gpuladder cancel {name}` ends it."
        )
    if run.outputs and not run.results:
        raise GuardError(f"The run {run.id} is live, and has no `results` to save its outputs to.")


def _save(opened: OpenRun, state: StackState, reason: EndReason, fetch: bool) -> None:
    observed, name = opened.observe(), short_name(opened.run.name)
    if observed.seen.is_saved and observed.seen.is_on(state.claim) and not observed.seen.finished:
        return
    _refuse_to_end(state, observed, reason)
    fetch = fetch or (reason == EndReason.CANCEL and not observed.run.outputs)
    if observed.step == NextStep.WATCH and not observed.lookup_error:
        observed = _end(opened, observed, reason)
    if not observed.run.may_have_outputs or (
        observed.machine_state == "stopped" and not (fetch or observed.run.outputs)
    ):
        observed = with_its_log_kept(
            opened, observe_even_if_stopped(opened) if observed.machine_state == "stopped" else observed
        )
    elif fetch and observed.run.any_attempt_started and observed.live and not observed.run.is_saved:
        from gpuladder.runs.kept_outputs import fetch_outputs

        fetch_outputs(opened, observed, unattended=reason == EndReason.EXPIRY)
        observed = opened.observe()
    run, is_running = observed.run, observed.machine_state == "running"
    is_known_unstarted = (
        is_running
        or "preflight" not in state.passed
        or (run.current and run.current.state != RunState.QUEUED and run.finished)
    )
    never_started = not observed.seen.any_attempt_started and not observed.lookup_error and is_known_unstarted
    if run.is_saved or never_started or observed.machine_state in ("gone", "none"):
        return
    if run.is_kept_for_missing_output:
        raise GuardError(f"The results of the run {run.id} are not saved: {explain(run)}.")
    why = f" ({observed.lookup_error})" if observed.lookup_error else ""
    which = run.id if run.may_share_its_machine and not run.keep else name
    raise GuardError(f"The results of the run {run.id} are not saved{why}. `gpuladder pull {which}` fetches them.")


def _end(opened: OpenRun, observed: RunObservation, reason: EndReason) -> RunObservation:
    opened.context.reporter.detail(f"ending the run {observed.run.id}, and saving it")
    grace = opened.state.terms.grace_seconds if opened.state.terms else 0
    # The machine may release itself before it has answered. The next observation tells.
    with suppress(CouldNotAskError), opened.machine(observed) as remote:
        remote.stop(reason)
        for _ in RunLog(opened).follow(remote, max(grace, _LEAST_SECONDS)):
            pass
    return opened.observe()
