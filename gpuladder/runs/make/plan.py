"""A make as it was planned. It holds secrets, and is kept sealed until the make has ended."""

from pathlib import Path
from typing import Any

from pydantic import Field

from gpuladder.core.job_keys import Parts
from gpuladder.core.pinned_inputs import InputSource, PinnedInput
from gpuladder.core.records import Record


class PlannedJob(Record):
    name: str
    # Where it is in its file, for messages.
    place: str = ""
    needs: tuple[str, ...] = ()
    each: dict[str, tuple[str, ...]] = Field({}, repr=False)
    machines: int
    per_machine: int = 1
    # Where it was typed, and what it lays over its name's settings.
    folder: Path
    changes: dict[str, Any] = Field(repr=False)
    # The snapshot that its code is a part of. It is empty for code that a machine clones.
    snapshot: str = ""
    pins: tuple[PinnedInput, ...] = ()
    sources: dict[str, InputSource] = Field({}, repr=False)
    # All of its key but a member's variables and the outputs of its needs.
    parts: Parts
    # Why no earlier result can be known to stand for it, if that is so.
    doubt: str = ""
    # A SkyPilot task only waits for its needs. Its buckets are read when its turn comes, and some are written back.
    is_skypilots: bool = False
    mounts: tuple[str, ...] = ()
    # Variables that are no part of its key.
    more_env: dict[str, str] = {}


class MakePlan(Record):
    id: str
    created: float
    # The job file, or nothing for `run --each`, whose members' results go where a run's do.
    file: str = ""
    results: Path | None = None
    # Each comes after those that it needs.
    jobs: tuple[PlannedJob, ...]
    forced: tuple[str, ...] = ()
    accepted: tuple[str, ...] = ()
    max_cost: float | None = None
    wait_for_capacity: bool = False
    # The stack whose setting `job` has asked for it.
    stack: str = ""
    # The current folder, below which `run --each` pulls.
    typed_in: Path = Path()

    @property
    def is_of_a_file(self) -> bool:
        return bool(self.file)
