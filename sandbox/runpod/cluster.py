"""A cluster: identical pods on a network of their own, which come and go together."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any

from sandbox.runpod.pod import Pod, new_id


@dataclass(eq=False)
class Cluster:
    account: str
    team: str | None
    name: str
    type: str
    # As it was asked for.
    compute: dict[str, Any]
    id: str = field(default_factory=lambda: f"cluster_{new_id()}")
    created_at: float = field(default_factory=time.time)
    # By rank, those that have been placed. They stay here for the bills.
    pods: list[Pod] = field(default_factory=list)
    placing: asyncio.TimerHandle | None = None
