"""This machine as one of a run's nodes: its state, its orders and its server."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.folder import OF_THE_NODES, SUPERSEDED, RunFolder, read_if_there
from gpuladder.agent.nodes.messages import NodeState, Orders, Progress
from gpuladder.agent.nodes.wire import Message, Server
from gpuladder.core.run_record import to_json

POLL_SECONDS = 0.05
# Failures are put in order by when they were seen.
EXIT_POLL_SECONDS = 0.02


class Node:
    def __init__(self, job: Assignment, folder: RunFolder, restarted: bool) -> None:
        assert job.node is not None
        self.job, self.part, self.folder, self._restarted = job, job.node, folder, restarted
        self.rank, self.path = job.node.rank, folder.path / OF_THE_NODES
        with suppress(OSError):
            self.path.mkdir(exist_ok=True)
        # Notified whenever this node's state, its orders or what it knows of another node have changed.
        self.changed = threading.Condition()
        self._publishing = threading.Lock()
        known = self.read("state")
        self.state = NodeState.from_document(known) if known else NodeState(Progress(job.attempt))
        self.orders = Orders(job.attempt)
        self.verbs: dict[str, Callable[..., Message | None]] = {"hello": lambda: None}

    @property
    def progress(self) -> Progress:
        return self.state.progress

    def serve(self) -> str:
        """Returns why it cannot, or nothing."""
        try:
            Server(self.job, self.verbs)
        except OSError as error:
            place = f"{self.part.ips[self.rank]}, port {self.part.first_port}"
            return f"node {self.rank} cannot listen on {place}: {error.strerror}"
        return ""

    def has_given_up(self) -> bool:
        """Whether the other nodes have certainly gone on without this attempt."""
        return self._restarted or (self.folder.path / SUPERSEDED).exists()

    def publish(self, **changes: Any) -> None:
        self._publish(lambda state: replace(state, **changes))

    def advance(self, **changes: Any) -> None:
        self._publish(lambda state: replace(state, progress=replace(state.progress, **changes)))

    def notify(self) -> None:
        with self.changed:
            self.changed.notify_all()

    def pause(self, seconds: float = POLL_SECONDS) -> None:
        with self.changed:
            self.changed.wait(seconds)

    def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self.pause()

    def log(self, attempt: int) -> Path:
        """Of this node's command alone."""
        return self.path / f"attempt-{attempt}.log"

    def say(self, text: str) -> None:
        with suppress(OSError), self.log(self.progress.attempt).open("a", errors="replace") as log:
            log.write(f"gpuladder: {text}\n")

    def read(self, name: str) -> Any:
        """None where nothing was written, or a restart of the machine has cut it short."""
        with suppress(ValueError):
            return json.loads(read_if_there(self.path / f"{name}.json"))
        return None

    def write(self, name: str, value: object) -> None:
        """For a supervisor that takes over. It is not flushed, since a busy disk must not make this node seem lost."""
        with suppress(OSError):
            (draft := self.path / f"{name}.draft").write_bytes(to_json(value))
            draft.replace(self.path / f"{name}.json")

    def _publish(self, change: Callable[[NodeState], NodeState]) -> None:
        with self._publishing:
            if (state := change(self.state)) != self.state:
                self.write("state", state := replace(state, version=state.version + 1))
                self.state = state
        self.notify()
