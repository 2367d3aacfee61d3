"""What a node says of itself, and what the head tells all of them. Each is sent whole, so none can be missed."""

from dataclasses import dataclass, field, replace
from typing import Any

from gpuladder.core.run_record import AttemptRecord, EndReason, from_document


@dataclass(frozen=True)
class Progress:
    """Of one attempt's command on one node."""

    attempt: int
    awaits_start: bool = False
    # Set only where the command has exited before it was told to stop. The time is by the node's own clock.
    status: int | None = None
    exited_at: float | None = None
    # Why nobody can know how the command has ended.
    lost_because: str = ""
    # What this node's watchdog, or a client, has asked of it.
    stop_reason: EndReason | None = None
    is_quiet: bool = False
    stopped_at: float | None = None
    # Whether all its processes have ended. The fields below are known from then on.
    has_ended: bool = False
    last_status: int | None = None
    had_to_be_killed: bool = False
    checkpoint_is_whole: bool = False
    log_is_incomplete: bool = False

    def __post_init__(self) -> None:
        vars(self).update(stop_reason=self.stop_reason and EndReason(self.stop_reason))


@dataclass(frozen=True)
class NodeState:
    progress: Progress
    version: int = 0
    has_inputs: bool = False
    is_prepared: bool = False
    # Why it could not be prepared, and what the failed step has said.
    failure: EndReason | None = None
    failure_detail: str = ""
    failure_output: str = ""
    # Whether it has written all that it will, so that its outputs can be gathered.
    is_done: bool = False
    # Why some of its work is in no safe place.
    problem: str = ""
    is_released: bool = False

    @classmethod
    def from_document(cls, given: dict[str, Any]) -> "NodeState":
        failure = given["failure"] and EndReason(given["failure"])
        return from_document(cls, given | {"progress": from_document(Progress, given["progress"]), "failure": failure})

    def on_clock(self, ahead: float) -> "NodeState":
        """For a clock that is so far ahead of the node's."""
        exited_at = self.progress.exited_at
        return replace(self, progress=replace(self.progress, exited_at=exited_at and exited_at + ahead))


@dataclass(frozen=True)
class Stop:
    # None where the command has ended or failed somewhere, or a node is lost.
    reason: EndReason | None
    # From TERM to KILL.
    seconds: float

    def __post_init__(self) -> None:
        vars(self).update(reason=self.reason and EndReason(self.reason))


@dataclass(frozen=True)
class Orders:
    attempt: int
    version: int = 0
    starts: bool = False
    stop: Stop | None = None
    checkpoint_at: float | None = None
    # The head's record, once no other attempt follows on these nodes.
    ending: AttemptRecord | None = None
    # Whether the head needs nothing more of the workers, and which of them hold no only copy.
    releases: bool = False
    saved_nodes: list[int] = field(default_factory=list)

    @classmethod
    def from_document(cls, given: dict[str, Any]) -> "Orders":
        stop = given["stop"] and from_document(Stop, given["stop"])
        ending = given["ending"] and from_document(AttemptRecord, given["ending"])
        return from_document(cls, given | {"stop": stop, "ending": ending})
