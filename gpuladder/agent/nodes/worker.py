"""A worker's supervisor. It does as the head says, and writes nothing of the run's record to the store."""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.earlier_attempts import OutputsSoFar
from gpuladder.agent.folder import SUPERSEDED
from gpuladder.agent.nodes.following import Following
from gpuladder.agent.nodes.gathering import Offer
from gpuladder.agent.nodes.head_store import HeadStore
from gpuladder.agent.nodes.messages import Stop
from gpuladder.agent.nodes.supervisor import NodeSupervisor
from gpuladder.agent.processes import ProcessTree
from gpuladder.core.run_record import RunState
from gpuladder.store.objects import Store
from gpuladder.store.workers import in_background


class WorkerSupervisor(NodeSupervisor):
    def __init__(self, following: Following, job: Assignment, restarted: bool, got_term: Callable[[], bool]) -> None:
        self._following = following
        super().__init__(following.node, job, restarted, got_term)
        if self._store:
            self._store.on_sent = following.count_sent
        offer = Offer(self._outputs, self._collector, self._shared_copies)
        self._node.verbs |= {"outputs.survey": offer.survey, "outputs.files": offer.files, "outputs.read": offer.read}
        self._checkpoint_at = self._record.checkpoint_at

    def _carried_store(self, prefix: str) -> Store:
        return HeadStore(self._following.head, self._node.rank, prefix)

    def run(self) -> None:
        self._run_the_attempts()
        if not self._node.state.is_done:
            self._node.publish(is_done=True, problem=self._complete_the_outputs())
        problem = self._node.state.problem
        is_saved = self._following.await_release()
        if not self._node.orders.releases and self._store:
            # With no head, the store is the only other place for them.
            is_saved = not (problem := problem or self._save_the_outputs())
        if is_saved:
            self._folder.note_saved_outputs(self._outputs.now().files)
        self._following.leave(saved=is_saved, store_error=problem)

    def _complete_the_outputs(self) -> str:
        before = self._record.detail
        self._write_the_mounts_back()
        problem = self._record.detail if self._record.detail != before else ""
        if self._record.state != RunState.LOST:
            return self._put_back([*self._earlier_runs(), *self._earlier_attempts()]) or problem
        if self._following.is_alone():
            return problem
        return self._save_the_outputs() or problem

    def _save_the_outputs(self) -> str:
        """Of an attempt that is lost. Returns why that has failed, or nothing."""
        if not (self._checkpoint_store and self._record.command_at):
            return ""
        so_far = self._so_far or self._outputs_so_far(self._checkpoint_store, ProcessTree(self._folder, 0))
        return self._persist(partial(so_far.save, threading.Event()))

    def _outputs_so_far(self, store: Store, tree: ProcessTree) -> OutputsSoFar:
        return OutputsSoFar(self._job, self._record.attempt, store, tree, self._outputs.now)

    def _persist(self, work: Callable[[], object]) -> str:
        """It gives up on a store that has gone with the head, and for a later attempt that waits for this node."""
        is_done = False

        def unless_given_up() -> None:
            nonlocal is_done
            if not (self._is_superseded() or (not self._store and self._following.is_alone())):
                work()
                is_done = True

        return super()._persist(unless_given_up) or ("" if is_done else "the attempt was given up")

    def _is_superseded(self) -> bool:
        return (self._folder.path / SUPERSEDED).exists()

    def _start(self, tree: ProcessTree, pipe: Path) -> bool:
        node, record = self._node, self._record
        if not node.progress.awaits_start:
            self._outputs.note_start(record.attempt)
            if self._own_checkpoints:
                self._own_checkpoints.note_start()
            node.advance(awaits_start=True)
        while not (stop := self._reason_to_stop()) and not (
            node.orders.attempt == record.attempt and node.orders.starts
        ):
            node.pause()
        if not stop:
            self._start_the_command(tree, pipe, record)
        return not stop

    def _start_helpers(self, tree: ProcessTree, over: threading.Event) -> None:
        if self._own_checkpoints and self._checkpoint_store:
            self._so_far = self._outputs_so_far(self._checkpoint_store, tree)
            in_background(partial(self._so_far.follow_checkpoints, self._folder, over))

    def _reason_to_stop(self) -> Stop | None:
        node, orders = self._node, self._node.orders
        if orders.checkpoint_at and orders.checkpoint_at != self._checkpoint_at:
            self._checkpoint_at = self._folder.update(checkpoint_at=orders.checkpoint_at).checkpoint_at
        self._pass_a_request_on()
        if orders.stop and orders.attempt == node.progress.attempt:
            return orders.stop
        if reason := node.progress.stop_reason:
            return Stop(reason, self._seconds_until_kill(reason))
        is_over = orders.ending or orders.attempt > node.progress.attempt or self._following.is_alone()
        return self._quick_stop() if is_over else None

    def _pass_a_request_on(self) -> None:
        """The limits of time and money are the head's to watch."""
        if not self._node.progress.stop_reason and (reason := self._folder.requested()):
            self._node.advance(stop_reason=reason)

    def _conclude(self) -> None:
        node, attempt = self._node, self._record.attempt
        while not (node.orders.ending or node.orders.attempt > attempt or self._following.is_alone()):
            self._pass_a_request_on()
            node.pause()
        if node.orders.ending or self._following.is_alone():
            self._following.record_the_end()
        else:
            self._folder.update(attempt=node.orders.attempt, state=RunState.STARTING)
