"""The head's link to the workers: it gives the orders, has each one's state and log, and knows which are silent.

For each worker one thread sends the orders and touches no disk, so a busy disk makes nobody seem lost. Another waits
for the worker's news."""

import math
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from gpuladder.agent.nodes.merged_log import MergedLog, read_from
from gpuladder.agent.nodes.messages import NodeState, Orders, Progress
from gpuladder.agent.nodes.node import POLL_SECONDS, Node
from gpuladder.agent.nodes.wire import Message, Peer, UnreachableError, answer, as_sent, checked
from gpuladder.core.run_record import AttemptRecord
from gpuladder.store.workers import in_background

# Times `silence_seconds`. The workers were given the attempt before the head, and only have to start their agents.
_FIRST_CONTACT = 3
_BEAT_SECONDS = 1


class Group:
    def __init__(self, node: Node) -> None:
        self.node, self.workers = node, range(1, len(node.part.ips))
        if known := node.read("orders"):
            node.orders = Orders.from_document(known)
        # Called with the bytes that a worker has sent to the store.
        self.on_sent: Callable[[int], object] = lambda _: None
        self._ordering, self._copying, self._began = threading.Lock(), threading.Lock(), time.monotonic()
        self._silence = node.part.silence_seconds
        self._heard_at = dict.fromkeys(self.workers if node.orders.version else (), self._began)
        self._silent = set[int](node.folder.known_record().silent_nodes)
        self._states = {rank: NodeState(Progress(node.job.attempt), version=-1) for rank in self.workers}
        self._logs = {node.orders.attempt: self._new_log(node.orders.attempt)}
        self._peers = {rank: Peer(node.job, rank, partial(self._is_out_of_reach, rank)) for rank in self.workers}
        self._has_orders = {rank: threading.Event() for rank in self.workers}
        for rank in self.workers:
            in_background(partial(self._keep_ordering, rank))
            in_background(partial(self._keep_listening, rank))
        in_background(self._keep_copying_own_log)

    def order(self, **changes: Any) -> None:
        with self._ordering:
            if (orders := replace(self.node.orders, **changes)) == self.node.orders:
                return
            if orders.attempt not in self._logs:
                self._logs[orders.attempt] = self._new_log(orders.attempt)
            self.node.write("orders", orders := replace(orders, version=orders.version + 1))
            self.node.orders = orders
        for event in self._has_orders.values():
            event.set()

    def states(self) -> dict[int, NodeState]:
        """By rank, the head's too. Their times are by the head's clock."""
        return {0: self.node.state, **self._states}

    def progress(self) -> dict[int, Progress]:
        """In the attempt that has been ordered."""
        now = self.node.orders.attempt
        return {
            rank: it.progress if it.progress.attempt == now else Progress(now) for rank, it in self.states().items()
        }

    def silent(self) -> list[int]:
        return [rank for rank in self.workers if self._is_silent(rank)]

    def has_heard(self, rank: int) -> bool:
        return rank in self._heard_at

    def waiting_for(self, is_ready: Callable[[NodeState], bool]) -> list[int]:
        """The workers that are not ready, and may still be."""
        return [rank for rank in self.workers if not is_ready(self._states[rank]) and not self._is_out_of_reach(rank)]

    def wait_for(self, is_ready: Callable[[NodeState], bool]) -> None:
        self.node.wait_until(lambda: not self.waiting_for(is_ready))

    def ask(self, rank: int, verb: str, **arguments: object) -> Message:
        """Raises RefusedError, or UnreachableError once that node is lost."""
        if rank == 0:
            return checked(0, as_sent(answer(self.node.verbs[verb], as_sent(arguments))))
        if self._is_out_of_reach(rank):
            raise UnreachableError(f"node {rank} has gone silent")
        return self._peers[rank].ask(verb, **arguments)

    def ask_all(self, verb: str, ranks: Collection[int] | None = None, **arguments: object) -> dict[int, Message]:
        """All at once, the head included. It raises only when none is at work any more."""
        ranks = [0, *self.workers] if ranks is None else ranks
        asked = {rank: in_background(partial(self.ask, rank, verb, **arguments)) for rank in ranks}
        wait(asked.values())
        return {rank: reply.result() for rank, reply in asked.items()}

    def finish_the_log(self) -> bool:
        """Once the commands have ended. Returns whether the disk has taken it all."""
        while not self._copy_own_log():
            pass
        (log := self._logs[self.node.orders.attempt]).finish()
        return not log.incomplete

    def release(self, final: AttemptRecord, saved_nodes: Collection[int]) -> None:
        """Returns once the workers know that the attempt is over, so that theirs are final when the head's is."""
        self.order(ending=final, releases=True, saved_nodes=sorted(saved_nodes))
        self.wait_for(lambda state: state.is_released)

    def _new_log(self, attempt: int) -> MergedLog:
        return MergedLog(self.node.folder.log(attempt), self.node.path / f"attempt-{attempt}.offsets")

    def _is_silent(self, rank: int) -> bool:
        """A silent node stays silent. It gets no more orders, so it ends its command if it is still alive."""
        limit = self._silence if rank in self._heard_at else self._silence * _FIRST_CONTACT
        if time.monotonic() - self._heard_at.get(rank, self._began) > limit and not self._states[rank].is_released:
            self._silent.add(rank)
        return rank in self._silent

    def _is_out_of_reach(self, rank: int) -> bool:
        return self._is_silent(rank) or self._states[rank].is_released or self.node.has_given_up()

    def _is_over(self, rank: int) -> bool:
        return self._is_silent(rank) or self._states[rank].is_released

    def _keep_ordering(self, rank: int) -> None:
        peer = Peer(self.node.job, rank, partial(self._is_over, rank))
        while not self._is_over(rank):
            self._has_orders[rank].clear()
            try:
                # A new connection gets through sooner than one that waits to send its packets again.
                peer.ask_once("orders", within=self._silence / 4, orders=self.node.orders)
                self._heard_at[rank] = time.monotonic()
                self._has_orders[rank].wait(min(_BEAT_SECONDS, self._silence / 5))
            except OSError:
                time.sleep(2 * POLL_SECONDS)
        self.node.notify()

    def _keep_listening(self, rank: int) -> None:
        peer, ahead = Peer(self.node.job, rank, partial(self._is_over, rank)), math.inf
        while not self._is_over(rank):
            log = self._logs[attempt := self.node.orders.attempt]
            known = {"version": self._states[rank].version, "offset": log.offset(rank)}
            try:
                news = peer.ask_once("news", within=_BEAT_SECONDS + self._silence / 4, attempt=attempt, **known)
            except OSError:
                time.sleep(2 * POLL_SECONDS)
                continue
            # The reply that took the least time tells best how the clocks differ.
            ahead, self._heard_at[rank] = min(ahead, time.time() - news["now"]), time.monotonic()
            log.add(rank, news["data"])
            if news["sent"]:
                self.on_sent(news["sent"])
            state = NodeState.from_document(news["state"]).on_clock(ahead)
            if not news["isAll"]:
                # A node has ended only once its log is here.
                state = replace(state, progress=replace(state.progress, has_ended=False), version=-1)
            if state != self._states[rank]:
                self._states[rank] = state
                self.node.notify()
            elif news["isAll"]:
                time.sleep(POLL_SECONDS)
        with suppress(OSError):
            if self._states[rank].is_released:
                peer.ask_once("goodbye", within=_BEAT_SECONDS)

    def _keep_copying_own_log(self) -> None:
        while True:
            if self._copy_own_log():
                time.sleep(POLL_SECONDS)

    def _copy_own_log(self) -> bool:
        with self._copying:
            log = self._logs[attempt := self.node.orders.attempt]
            data, is_all = read_from(self.node.log(attempt), log.offset(0))
            log.add(0, data)
            return is_all
