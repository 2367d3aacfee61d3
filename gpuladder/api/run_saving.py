"""The gate's step before the guard: a run is ended, and its results are saved or found to be safe."""

from contextlib import suppress
from dataclasses import replace

from gpuladder.api.context import Context
from gpuladder.api.run_logs import RunLog
from gpuladder.api.run_status import look_even_if_stopped
from gpuladder.core.errors import CouldNotAskError, GpuladderError, GuardError
from gpuladder.core.names import short_name
from gpuladder.core.run_record import StopReason
from gpuladder.engine.open_run import Look, OpenRun
from gpuladder.engine.state import StackState

# As the watchdog allows after an expiry.
_LEAST_SECONDS = 120


def save_results(context: Context, state: StackState, reason: StopReason) -> None:
    """Raises GuardError unless the machine can go with nothing lost."""
    assert state.run is not None
    pull = f"`gpuladder pull {short_name(state.name.stack)}` fetches them."
    try:
        with OpenRun(context.backend, context.lanes, state, state.run) as opened:
            look = opened.look()
            if look.step == "watch" and not look.trouble:
                # `terminate` leaves alone a run that it could not go on to delete.
                if reason == "cancel" and look.run.outputs and not look.run.results:
                    raise GuardError(f"The run {look.run.id} is live, and has no `results` to save its outputs to.")
                look = _end(context, opened, look, reason)
            if not look.run.outputs:
                look = _keep_log(context, opened, look)
    except GuardError:
        raise
    except GpuladderError as error:
        raise GuardError(f"Whether the results of its run are saved cannot be told: {error}") from None
    never_started = (
        not look.seen.has_started and not look.trouble and (look.fate == "running" or "preflight" not in state.passed)
    )
    if not (look.run.is_saved or never_started or look.fate == "gone"):
        why = f" ({look.trouble})" if look.trouble else ""
        raise GuardError(f"The results of the run {look.run.id} are not saved{why}. {pull}")


def _end(context: Context, opened: OpenRun, look: Look, reason: StopReason) -> Look:
    context.clock.say(f"ending the run {look.run.id}, and saving it")
    grace = opened.state.terms.grace_seconds if opened.state.terms else 0
    # The machine may release itself before it has answered. The next look tells.
    with suppress(CouldNotAskError), opened.machine(look.fate, look.live) as remote:
        remote.stop(reason)
        for _ in RunLog(opened).follow(remote, max(grace, _LEAST_SECONDS)):
            pass
    return opened.look()


def _keep_log(context: Context, opened: OpenRun, look: Look) -> Look:
    """A run with no outputs has only its log to lose, and this computer can keep that."""
    if look.fate == "stopped":
        look = look_even_if_stopped(context, opened)
    record = look.run.current
    if not (record and record.final) or record.saved:
        return look
    if look.fate == "running" and not look.trouble:
        RunLog(opened).catch_up(look)
    if not opened.copy.has_whole_log(look.run.id, record.attempt):
        return look
    opened.learn(saved := replace(record, saved=True, pulled=True))
    return replace(look, run=look.run.knowing(saved))
