"""What all the stand-ins of one sandbox share."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar, cast

from sandbox.calls import Call
from sandbox.credentials import GITHUB_TOKEN, ROTATED_GITHUB_TOKEN
from sandbox.network.private import PrivateNetwork
from sandbox.sections import Lane, SharedSections

L = TypeVar("L", bound=Lane)


@dataclass
class Site:
    root: Path
    url: str
    marker: str
    scenario: SharedSections
    calls: list[Call] = field(default_factory=list)
    github_tokens: set[str] = field(default_factory=lambda: {GITHUB_TOKEN, ROTATED_GITHUB_TOKEN})
    network: PrivateNetwork = field(default_factory=PrivateNetwork)
    _tasks: set[asyncio.Task[None]] = field(default_factory=set)

    def section(self, kind: type[L]) -> L:
        """A cloud's section of the current scenario."""
        return cast("L", getattr(self.scenario, kind.key))

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run in the background. The loop holds tasks only weakly, so they are held here."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def rfc3339(epoch: float) -> str:
    return datetime.fromtimestamp(epoch, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_rfc3339(text: str) -> float:
    moment = datetime.fromisoformat(text)
    if moment.tzinfo is None:
        raise ValueError(f"{text!r} has no offset")
    return moment.timestamp()
