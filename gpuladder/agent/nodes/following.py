"""A worker's link to the head: it takes orders, answers with its state and log, and knows when the head is lost."""

import threading
import time
from typing import Any

from gpuladder.agent.nodes.merged_log import read_from
from gpuladder.agent.nodes.messages import Orders
from gpuladder.agent.nodes.node import Node
from gpuladder.agent.nodes.wire import Message, Peer
from gpuladder.core.run_record import RunState

# Times `silence_seconds`. The client gives the head the attempt last, and may have to log in again for that.
_FIRST_CONTACT = 45
_NEWS_SECONDS = 0.5
_GOODBYE_SECONDS = 1


class Following:
    def __init__(self, node: Node) -> None:
        self.node, self.head = node, Peer(node.job, 0, self.is_alone)
        self._heard_at, self._is_lost = time.monotonic(), False
        self._has_heard = node.progress.awaits_start
        self._counting, self._sent, self._goodbye = threading.Lock(), 0, threading.Event()
        node.verbs |= {"orders": self._take_orders, "news": self._news, "goodbye": self._goodbye.set}

    def is_alone(self) -> bool:
        """Whether the head is lost, or a later attempt has come. That is final."""
        limit = self.node.part.silence_seconds * (1 if self._has_heard else _FIRST_CONTACT)
        self._is_lost |= time.monotonic() - self._heard_at > limit
        return self._is_lost or self.node.has_given_up()

    def count_sent(self, size: int) -> None:
        """For `Store.on_sent`. The head's record has the whole run's traffic."""
        with self._counting:
            self._sent += size

    def record_the_end(self) -> None:
        """As the head has it, or else as lost."""
        folder, ending = self.node.folder, self.node.orders.ending
        changes: dict[str, Any]
        if ending and (self.node.orders.releases or not self.is_alone()):
            names = ("state", "stop_reason", "reason", "exit_code", "detail", "failed_node", "silent_nodes")
            changes = {name: getattr(ending, name) for name in names}
        elif self._is_lost:
            changes = {"state": RunState.LOST, "detail": "node 0, the head, has gone silent"}
            changes |= {"failed_node": 0, "silent_nodes": [0]}
        else:
            changes = {"state": RunState.LOST, "detail": "the run has gone on without this attempt"}
        folder.update(**changes, saving=True, ended_at=folder.known_record().ended_at or time.time())

    def await_release(self) -> bool:
        """Returns whether the head has said that this node holds no only copy."""
        self.node.wait_until(lambda: self.node.orders.releases or self.is_alone())
        self.record_the_end()
        return self.node.rank in self.node.orders.saved_nodes

    def leave(self, *, saved: bool, store_error: str = "") -> None:
        """The head is told first, since the watchdog may end this machine as soon as its record is final."""
        if self.node.orders.releases:
            self.node.publish(is_released=True)
        self.node.folder.update(saving=False, saved=saved, store_error=store_error)
        if self.node.orders.releases:
            self._goodbye.wait(_GOODBYE_SECONDS)

    def _refuse_if_lost(self) -> None:
        """A head that comes back too late must not take this node for one of its own."""
        if self.is_alone():
            raise TimeoutError("it has given the head up")
        self._heard_at, self._has_heard = time.monotonic(), True

    def _take_orders(self, orders: dict[str, Any]) -> None:
        self._refuse_if_lost()
        with self.node.changed:
            if (given := Orders.from_document(orders)).version > self.node.orders.version:
                self.node.orders = given
                self.node.changed.notify_all()

    def _news(self, attempt: int, version: int, offset: int) -> Message:
        """Waits a moment for a state other than that version, or for more of the log."""
        self._refuse_if_lost()
        deadline = time.monotonic() + _NEWS_SECONDS
        while True:
            # The state is read first, so the log of a command that it says has ended is whole.
            state = self.node.state
            data, is_all = read_from(self.node.log(attempt), offset)
            if data or state.version != version or time.monotonic() > deadline:
                break
            self.node.pause()
        with self._counting:
            sent, self._sent = self._sent, 0
        return {"state": state, "data": data, "isAll": is_all, "sent": sent, "now": time.time()}
