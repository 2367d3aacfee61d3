"""`wait`, `logs` and `cancel`: each follows a run for as long as it takes, through dropped connections."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from gpuladder.core.caller import api_pause
from gpuladder.core.errors import CloudError, CouldNotAskError, GoneError, GpuladderError, LockedError, SettingsError
from gpuladder.core.events import RunChanged
from gpuladder.core.locks import StackLockedError
from gpuladder.core.names import short_name
from gpuladder.core.reconcile import NextStep, close
from gpuladder.core.run_record import EndReason, RunState
from gpuladder.core.run_status import RunStatus
from gpuladder.remote.remote_run import RemoteRun
from gpuladder.runs.carrying import carrying_home
from gpuladder.runs.logs import RunLog, with_its_log_kept
from gpuladder.runs.open_run import OpenRun, RunObservation
from gpuladder.runs.pulling import pull_run
from gpuladder.runs.releasing import record_end_and_release
from gpuladder.runs.status import ending_is_on_the_disk, observe_even_if_stopped, status_of

# How long to bear with trouble. While the command runs there is no limit but the machine's expiry.
_TROUBLE_SECONDS = 600
_LOCK_SECONDS = 3600
# Shorter trouble, as when a machine is on its way down, is not worth a warning.
_QUIET_SECONDS = 3


def wait(
    opened: OpenRun, to: Path | None, *, pull: bool = True, for_as_long_as: Callable[[], bool] = lambda: True
) -> RunStatus:
    """Streams the log, recovers the run whenever it is lost, and at its end pulls the results."""
    follower = _Follower(opened, RunLog(opened, opened.context.reporter))

    def act(observed: RunObservation) -> RunStatus | None:
        if not for_as_long_as():
            return status_of(opened, observed)
        if ending_is_on_the_disk(observed) and not observed.run.any_attempt_started:
            observed = observe_even_if_stopped(opened, with_gpus=True)
        if observed.step == NextStep.WATCH:
            follower.watch(observed, for_as_long_as)
        elif observed.step.starts_an_attempt:
            from gpuladder.runs.renting import start_next_attempt

            follower.log.catch_up(observed)
            start_next_attempt(opened, observed)
        else:
            return _finish(opened, observed, follower.log, to, pull)
        return None

    return follower.until_done(act)


def logs(opened: OpenRun, follow: bool, node: int | None = None) -> RunStatus:
    """It recovers nothing, but does follow a run that another client is recovering."""
    context, follower = opened.context, _Follower(opened, RunLog(opened, opened.context.reporter, node))

    def act(observed: RunObservation) -> RunStatus | None:
        if follow and observed.step == NextStep.WATCH:
            follower.watch(observed)
            return None
        if (
            follow
            and observed.step.starts_an_attempt
            and observed.run.stack
            and context.backend.locks(opened.state.stack)
        ):
            context.caller.sleep(1)
            return None
        if (
            observed.lookup_error
            and not observed.run.results
            and observed.run.any_attempt_started
            and not observed.run.is_saved
        ):
            raise observed.lookup_error
        observed = observe_even_if_stopped(opened) if ending_is_on_the_disk(observed) else observed
        follower.log.catch_up(observed)
        if ending_is_on_the_disk(observed):
            context.reporter.warn(
                f"the log's end is on the stopped machine's disk: `gpuladder pull {short_name(observed.run.name)}`"
            )
        return status_of(opened, observed)

    result = follower.until_done(act) if follow else act(opened.observe())
    assert result is not None
    return result


def cancel(opened: OpenRun) -> RunStatus:
    """Returns once the command's processes have ended and what it left is saved, as after any other end."""
    context, follower = opened.context, _Follower(opened, RunLog(opened))
    context.started(f"cancelling the run of {opened.display_name}")

    def act(observed: RunObservation) -> RunStatus | None:
        if observed.step == NextStep.DONE:
            record_end_and_release(
                opened, observed if observed.run.any_attempt_started else with_its_log_kept(opened, observed)
            )
            return status_of(opened, opened.observe() if observed.live else observed)
        run, is_running = observed.seen, observed.machine_state == "running"
        if is_running and observed.lookup_error:
            raise observed.lookup_error
        if is_running and (run.current or run.presence):
            with opened.machine(observed) as remote:
                # After a withdrawal, a request that is still on its way cannot start the run.
                record = remote.withdraw(run.attempt) if run.is_guest else None
                record = record if record and record.reason == EndReason.DECLINED else remote.stop(EndReason.CANCEL)
            if record and record.reason != EndReason.DECLINED:
                opened.learn(record)
                follower.watch(observed)
                return None
        if (
            not run.is_guest
            and run.stack
            and (locks := [it for it in context.backend.locks(opened.state.stack) if not it.dead])
        ):
            raise StackLockedError(run.stack, locks)
        if run.is_recorded_elsewhere:
            raise SettingsError(
                f"The run {run.id} has no `results`. Cancel it on the computer that started it, or terminate its stack."
            )
        cancelled = close(run, RunState.CANCELLED, "", context.clock.now()).run
        record_end_and_release(opened, replace(observed, step=NextStep.DONE, run=cancelled))
        return None

    return follower.until_done(act, trouble_seconds=60)


def _finish(opened: OpenRun, observed: RunObservation, log: RunLog, to: Path | None, pull: bool) -> RunStatus:
    run, is_done = observed.run, observed.step == NextStep.DONE
    on_disk = is_done and not run.is_saved and (bool(observed.live) or opened.has_readable_disk(observed.machine_state))
    from_store = is_done and bool(run.results) and not (run.current and run.current.pulled)
    is_carried = is_done and not run.is_saved and opened.files_here.has_checkpoint()
    pull = pull and not run.is_replaced
    if pull and run.any_attempt_started and (on_disk or from_store or is_carried or ending_is_on_the_disk(observed)):
        status = pull_run(opened, observed, (), to, log, tidy=True).run
        assert status is not None
    else:
        log.catch_up(observed)
        if is_done:
            record_end_and_release(opened, observed if run.any_attempt_started else with_its_log_kept(opened, observed))
        status = status_of(opened, opened.observe() if is_done and observed.live else observed)
    opened.context.reporter.emit(RunChanged(text=status.state, status=status))
    if status.state == RunState.SUCCEEDED and status.results and not opened.run.is_in_store:
        raise CloudError(
            f"The run has succeeded and its results were pulled, but they did not reach {status.results}."
        ).with_result(status)
    return status


class _Follower:
    def __init__(self, opened: OpenRun, log: RunLog) -> None:
        self._caller, self._opened, self.log = opened.context.caller, opened, log
        self._troubled_since: float | None = None
        self._warned = False
        self._told: object = None

    def until_done(
        self, act: Callable[[RunObservation], RunStatus | None], trouble_seconds: float | None = None
    ) -> RunStatus:
        """Observes and acts until that gives a result. An unreachable machine is not lost, so it is asked again."""
        is_live = not self._opened.run.finished
        while True:
            try:
                observed = self._opened.observe()
                is_live = observed.step == NextStep.WATCH
                self._report(observed)
                if result := act(observed):
                    return result
                self._troubled_since = None
            except (CouldNotAskError, GoneError, LockedError) as error:
                self._bear_with(error, trouble_seconds or self._limit(error, is_live))
            self._opened.read_state_again()

    def watch(self, observed: RunObservation, for_as_long_as: Callable[[], bool] = lambda: True) -> None:
        if error := observed.lookup_error:
            self.log.catch_up(observed)
            raise CouldNotAskError(str(error)) if isinstance(error, CloudError) else error
        if observed.run.current and observed.run.current.final:
            # Its machine has been given notice, and has yet to go.
            self._caller.sleep(1)
        # A machine that releases itself cuts the connection, which is no trouble. The next observation tells.
        with suppress(CouldNotAskError), self._opened.machine(observed) as remote, self._carrying(remote):
            for _ in self.log.follow(remote):
                self._troubled_since = None
                self._report(replace(observed, run=self._opened.run))
                self._caller.cancellation.raise_if_cancelled()
                if not for_as_long_as():
                    return
        if not (self._opened.run.current and self._opened.run.current.ended):
            self._caller.sleep(0.2)

    def _carrying(self, remote: RemoteRun) -> AbstractContextManager[None]:
        run = self._opened.run
        if run.results or not run.checkpoints or run.is_recorded_elsewhere:
            return nullcontext()
        return carrying_home(remote.beside(), self._opened.files_here.folder, self._caller)

    def _report(self, observed: RunObservation) -> None:
        status = status_of(self._opened, observed)
        if self._told != (news := (status.state, status.attempt, status.detail, status.checkpoint_at)):
            self._told = news
            self._caller.reporter.emit(RunChanged(text=status.state, status=status))

    def _limit(self, error: GpuladderError, is_live: bool) -> float:
        if isinstance(error, LockedError):
            return _LOCK_SECONDS
        left = (self._opened.run.expires or 0) - (self._troubled_since or self._caller.clock.now())
        return _TROUBLE_SECONDS + (max(0, left) if is_live else 0)

    def _bear_with(self, error: GpuladderError, seconds: float) -> None:
        now = self._caller.clock.now()
        if self._troubled_since is None:
            self._troubled_since, self._warned = now, False
        waited = now - self._troubled_since
        if waited >= seconds:
            raise error
        if waited >= _QUIET_SECONDS and not self._warned:
            self._warned = True
            self._caller.reporter.warn(f"{str(error).rstrip('.')}. Trying again.")
        self._caller.sleep(api_pause(waited) if waited else 0.2)
