"""The head's supervisor: it starts and stops all nodes together, says how the run has ended, and saves it."""

import threading
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.earlier_attempts import OutputsSoFar
from gpuladder.agent.ending import ENDED_FOR, LOG_IS_INCOMPLETE
from gpuladder.agent.folder import UNGATHERED
from gpuladder.agent.metrics.watching import MetricsWatcher
from gpuladder.agent.nodes.gathering import Gathering
from gpuladder.agent.nodes.group import Group
from gpuladder.agent.nodes.messages import Stop
from gpuladder.agent.nodes.saves import GroupSaves, restore_on_all
from gpuladder.agent.nodes.supervisor import NodeSupervisor
from gpuladder.agent.nodes.verdict import first_failure, has_succeeded, judge, silence_text
from gpuladder.agent.nodes.wire import UnreachableError
from gpuladder.agent.processes import ProcessTree
from gpuladder.agent.run_outputs import Gathered
from gpuladder.agent.supervisor import NONE_RESTORED
from gpuladder.agent.while_running import PeriodicSaves
from gpuladder.core.run_record import AttemptRecord, EndReason, RunState
from gpuladder.store.objects import StoreError
from gpuladder.store.workers import in_background

# Commands that ask for a retry save first, and need not all be done at once. Ray's workers may leave before the head.
_GRACE_SECONDS = 2
# The states of a run that nobody has stopped.
_ENDED_BY_ITSELF = (RunState.SUCCEEDED, RunState.FAILED)


class HeadSupervisor(NodeSupervisor):
    def __init__(self, group: Group, job: Assignment, restarted: bool, got_term: Callable[[], bool]) -> None:
        super().__init__(group.node, job, restarted, got_term)
        self._group, self._is_ray = group, job.cluster == "ray"
        group.on_sent = self._meter.add
        self._saves = self._own_checkpoints and GroupSaves(group, self._own_checkpoints)
        self._metrics: MetricsWatcher | None = None
        self._watched, self._saved_nodes = self._record, list[int]()

    def _run_the_attempts(self) -> None:
        if not self._record.ended:
            self._folder.write(UNGATHERED, b"yes")
        super()._run_the_attempts()

    def _before_the_start(self, record: AttemptRecord) -> str:
        group = self._group
        if self._node.orders.attempt != record.attempt:
            group.order(attempt=record.attempt, starts=False, stop=None)
        if self._own_checkpoints:
            self._own_checkpoints.note_start()
            self._saves = GroupSaves(group, self._own_checkpoints)
        self._node.wait_until(
            lambda: all(group.progress()[rank].awaits_start for rank in group.workers) or self._cannot_start(record)
        )
        error = ""
        if self._saves and self._continues_earlier_work(record) and not self._cannot_start(record):
            error = self._with_patience(self._restore_checkpoint)
        if silent := group.silent():
            self._folder.update(failed_node=silent[0], silent_nodes=silent)
            return silence_text(silent)
        if self._node.has_given_up():
            return "the run has gone on without this attempt"
        return error and f"the checkpoint could not be restored: {error}"

    def _cannot_start(self, record: AttemptRecord) -> bool:
        return bool(self._limit_reached(record) or self._group.silent() or self._node.has_given_up())

    def _restore_checkpoint(self) -> None:
        if not restore_on_all(self._group, self._sources()):
            self._node.say(NONE_RESTORED)

    def _with_patience(self, work: Callable[[], object]) -> str:
        """As `_persist`, for work of the workers', whose progress the head does not see. Their loss ends it."""
        pause, failing_since = 0.5, 0.0
        while True:
            try:
                work()
                return ""
            except (StoreError, OSError) as error:
                failing_since = failing_since or time.monotonic()
                is_late = time.monotonic() + pause - failing_since > self._job.patience_seconds
                if is_late or self._group.silent() or self._node.has_given_up():
                    return str(error)
                self._folder.update(store_error=str(error))
            time.sleep(pause)
            pause = min(2 * pause, 15)

    def _start_the_command(self, tree: ProcessTree, pipe: Path, record: AttemptRecord) -> None:
        super()._start_the_command(tree, pipe, record)
        self._group.order(starts=True)

    def _start_helpers(self, tree: ProcessTree, over: threading.Event) -> None:
        job, store, self._watched = self._job, self._checkpoint_store, self._record
        attempt = self._watched.attempt
        if tree.keeper():
            # The supervisor that has started it may have died before it told the workers.
            self._group.order(starts=True)
        self._metrics = MetricsWatcher(self._folder, job, self._collector, attempt)
        if store:
            periodic = PeriodicSaves(job, attempt, self._folder, store, tree, over)
            self._reporting = in_background(periodic.report) if self._store else None
            if self._saves:
                in_background(partial(periodic.repeat_saves, partial(self._save_when_quiet, self._saves, over)))
                self._so_far = OutputsSoFar(job, attempt, store, tree, self._outputs.now)
                in_background(partial(self._so_far.follow_checkpoints, self._folder, over))

    def _save_when_quiet(self, saves: GroupSaves, over: threading.Event, on_cut_short: Callable[[], object]) -> None:
        if saves.save_when_quiet(over, on_cut_short):
            self._note_a_checkpoint()

    def _note_a_checkpoint(self) -> None:
        self._group.order(checkpoint_at=self._folder.update(checkpoint_at=time.time()).checkpoint_at)

    def _limit_reached(self, record: AttemptRecord) -> EndReason | None:
        if (reason := super()._limit_reached(record)) == EndReason.NOTICE:
            self._node.advance(stop_reason=reason)
        return reason or next((it.stop_reason for it in self._group.progress().values() if it.stop_reason), None)

    def _reason_to_stop(self) -> Stop | None:
        if stop := self._node.orders.stop or self._new_reason_to_stop():
            self._group.order(stop=stop)
        return stop

    def _new_reason_to_stop(self) -> Stop | None:
        nodes = self._group.progress()
        is_success = has_succeeded(nodes, head_alone=self._is_ray)
        if is_success and not any(it.stop_reason for it in nodes.values()):
            return Stop(None, self._job.kill_after_seconds)
        is_stalled = all(it.is_quiet for it in nodes.values())
        if reason := self._limit_reached(self._watched) or (EndReason.STALL if is_stalled else None):
            return Stop(reason, self._seconds_until_kill(reason))
        if self._group.silent() or self._node.has_given_up() or any(it.lost_because for it in nodes.values()):
            return self._quick_stop()
        if (failed := first_failure(nodes)) is None:
            return None
        may_wait = (self._is_ray and failed) or (self._saves and nodes[failed].status in self._job.retry_on)
        is_early = time.time() < (nodes[failed].exited_at or 0) + _GRACE_SECONDS
        return None if may_wait and is_early and any(it.status is None for it in nodes.values()) else self._quick_stop()

    def _conclude(self) -> None:
        group, attempt = self._group, self._record.attempt
        stop = self._node.orders.stop or self._quick_stop()
        group.order(stop=stop)
        if self._record.ended:
            # It has ended before the start.
            return
        group.wait_for(lambda state: state.progress.attempt == attempt and state.progress.has_ended)
        if self._folder.requested() == EndReason.NOTICE:
            self._node.advance(stop_reason=EndReason.NOTICE)
        nodes = group.progress()
        verdict = judge(nodes, group.silent(), stop.reason, self._is_ray)
        if verdict.state == RunState.LOST and self._folder.requested() == EndReason.CANCEL:
            verdict = judge(nodes, group.silent(), EndReason.CANCEL, self._is_ray)
        is_whole = group.finish_the_log() and not any(it.log_is_incomplete for it in nodes.values())
        if verdict.state == RunState.FAILED and self._is_retried(verdict.exit_code):
            self._save_the_last(has_succeeded=False)
            self._retry(f"attempt {attempt} exited {verdict.exit_code} on node {verdict.failed_node}")
        else:
            detail = "; ".join(filter(None, [verdict.detail, "" if is_whole else LOG_IS_INCOMPLETE]))
            self._folder.update(**asdict(replace(verdict, detail=detail)), saving=True, ended_at=time.time())
        if self._metrics:
            self._finish_metrics(self._metrics)

    def _save_the_last(self, *, has_succeeded: bool) -> str:
        """Returns why the store has not taken it, or nothing. It needs every node."""
        saves = self._saves

        def work() -> None:
            if saves and saves.save_the_last(has_succeeded=has_succeeded):
                self._note_a_checkpoint()

        error = "" if self._group.silent() or self._node.has_given_up() else self._with_patience(work)
        self._group.finish_the_log()
        return "" if self._group.silent() else error

    def _complete_the_outputs(self) -> str:
        record, error = self._record, ""
        if self._folder.read(UNGATHERED):
            self._await_news()
            if self._store or record.may_be_continued:
                error = self._save_the_last(has_succeeded=record.state == RunState.SUCCEEDED)
            self._group.order(ending=record)
        self._write_the_mounts_back()
        error = self._put_back(self._earlier_attempts()) or error
        if self._folder.read(UNGATHERED):
            self._gather()
            (self._folder.path / UNGATHERED).unlink()
        self._group.finish_the_log()
        # The runs that this one continues have their outputs from all nodes, and must not hide a worker's newer ones.
        error = self._put_back(self._earlier_runs()) or error
        self._saved_nodes = [] if error else self._outputs.gathered().whole_nodes
        return error

    def _await_news(self) -> None:
        """A supervisor that has taken over knows nothing of the workers at first."""
        self._group.wait_for(lambda state: state.version >= 0)

    def _gather(self) -> None:
        group = self._group
        group.wait_for(lambda state: state.is_done)
        states, state = group.states(), self._record.state
        done = [rank for rank in group.workers if states[rank].is_done and rank not in group.silent()]
        whole = [rank for rank in done if not states[rank].problem]
        if state == RunState.LOST:
            # Each has saved its own, which it gets back when a later attempt ends.
            self._note_the_silent()
            self._outputs.note_gathered(Gathered(whole_nodes=whole if self._store else []))
            return
        was_stopped = state not in _ENDED_BY_ITSELF
        ranks = [rank for rank in done if states[rank].is_prepared]
        gathering = Gathering(group, self._outputs, self._collector, self._shared_copies())
        try:
            if len(done) < len(group.workers) and not was_stopped:
                raise UnreachableError
            gathered = gathering.gather(ranks, all_or_none=not was_stopped)
        except UnreachableError:
            self._lose_before_the_gathering()
            return
        self._note_the_silent()
        gathered.whole_nodes = [rank for rank in whole if rank in gathered.whole_nodes or rank not in ranks]
        gathered.notes += [f"node {rank}'s outputs were lost with it" for rank in group.workers if rank not in done]
        self._outputs.note_gathered(gathered)
        if problems := [*gathered.problems, *(f"node {it}: {states[it].problem}" for it in done if it not in whole)]:
            detail = "; ".join(filter(None, [self._record.detail, *problems[:5]]))
            self._folder.update(state=RunState.FAILED if state == RunState.SUCCEEDED else state, detail=detail)

    def _note_the_silent(self) -> None:
        if silent := self._group.silent():
            self._folder.update(silent_nodes=silent)

    def _lose_before_the_gathering(self) -> None:
        silent = self._group.silent()
        why = silence_text(silent) or ENDED_FOR[EndReason.MACHINE_LOST][1]
        changes = {"failed_node": silent[0] if silent else 0, "silent_nodes": silent, "exit_code": None}
        self._folder.update(state=RunState.LOST, detail=f"{why} before all outputs were gathered", **changes)

    def _finish(self, final: AttemptRecord) -> None:
        self._group.release(final, self._saved_nodes)
        super()._finish(final)
