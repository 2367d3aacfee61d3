"""What a machine says of a run. Stores and stack states hold these, so they are a stored format.

The agent on the machine uses this module too, so it imports only the standard library."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from functools import cache
from typing import Any, TypeVar

from gpuladder.core.pinned_inputs import PinnedInput

T = TypeVar("T")

RUN_FORMAT = 2
# The agent prints this before its first answer, since a login's start-up files may print anything.
ANSWER_BEGINS = b"gpuladder-answer\n"


class RunState(StrEnum):
    # Its machine has accepted it, and has no GPU free for it yet.
    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    SAVING = "saving"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMED_OUT = "timed-out"
    STALLED = "stalled"
    LOST = "lost"


LIVE_STATES = (RunState.QUEUED, RunState.STARTING, RunState.RUNNING, RunState.SAVING)


class EndReason(StrEnum):
    """Why an attempt has ended."""

    EXITED = "exited"
    MISSING_OUTPUT = "missing-output"
    MACHINE_LOST = "machine-lost"
    # These six end a command before it exits by itself.
    CANCEL = "cancel"
    MAX_HOURS = "max-hours"
    MAX_COST = "max-cost"
    EXPIRY = "expiry"
    STALL = "stall"
    # The cloud has said that it is about to take the machine away.
    NOTICE = "notice"
    # After these four, the command has never started.
    SETUP_FAILED = "setup-failed"
    INPUT_FAILED = "input-failed"
    EDITS_ON_MACHINE = "edits-on-machine"
    # The machine has handed the run back, so it needs another. That does not count as an attempt.
    DECLINED = "declined"


@dataclass(frozen=True)
class AttemptRecord:
    """The latest attempt of a run, as far as it has got."""

    run_id: str
    attempt: int
    # Never SAVING: while that goes on, this is how the command ended.
    state: RunState = RunState.STARTING
    saving: bool = False
    # Whether its log and outputs have been verified somewhere other than on the machine.
    saved: bool = False
    # By a client, and so not in the store.
    pulled: bool = False
    exit_code: int | None = None
    # Why the command was told to stop. It is set before the command has ended.
    stop_reason: EndReason | None = None
    # Set where `end_reason` could not tell it from the other fields.
    reason: EndReason | None = None
    # When the machine accepted the attempt, and when it gave the run a working folder. Format 1 has neither.
    accepted_at: float | None = None
    taken_at: float | None = None
    # That folder's name in the workspace.
    folder: str = ""
    commit: str = ""
    branch: str = ""
    # The git tree that ran, where that is the commit's with edits.
    tree: str = ""
    # What the bootstrap checked out, where a sync has then moved on from that.
    base: str = ""
    # False where the checkout had edits of its own, so that no other machine could run the same code.
    repeatable: bool = True
    # When the run's first attempt started its command, and when this one's ended.
    started_at: float | None = None
    ended_at: float | None = None
    # When this machine's first step began, when its install was done, and when it first started the command.
    booted_at: float | None = None
    installed_at: float | None = None
    command_at: float | None = None
    # A length and no time, since a machine may stand stopped for days before its results are pulled.
    saving_seconds: float = 0
    checkpoint_at: float | None = None
    # What the cloud charges for all that this machine has sent to the store for the run.
    traffic_dollars: float = 0
    detail: str = ""
    # Why the last try to save something failed.
    store_error: str = ""
    # How many files its outputs were when it ended. None until they have been looked for.
    output_files: int | None = None
    # The named outputs that match no file, where the machine is kept because of that.
    missing_outputs: list[str] = field(default_factory=list)
    # With an output missing: the largest of the other files that the command wrote, with their sizes.
    found_elsewhere: dict[str, int] = field(default_factory=dict)
    # By path, the SHA-256 of each input that was downloaded from the web.
    input_hashes: dict[str, str] = field(default_factory=dict)
    # On several nodes: the rank of the first whose command failed or that was lost, and of all that have gone silent.
    failed_node: int | None = None
    silent_nodes: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        """JSON has the enumerations as text."""
        vars(self).update(
            state=RunState(self.state),
            stop_reason=self.stop_reason and EndReason(self.stop_reason),
            reason=self.reason and EndReason(self.reason),
        )

    @property
    def is_pending(self) -> bool:
        """Whether the command has yet to start."""
        return self.state in (RunState.QUEUED, RunState.STARTING)

    @property
    def ended(self) -> bool:
        return not self.is_pending and self.state != RunState.RUNNING

    @property
    def final(self) -> bool:
        return self.ended and not self.saving

    @property
    def shown_state(self) -> RunState:
        """A run whose results did not reach their store has not succeeded, until they have been pulled."""
        if self.saving:
            return RunState.SAVING
        is_unsaved = self.state == RunState.SUCCEEDED and self.store_error and not self.saved
        return RunState.FAILED if is_unsaved else self.state

    @property
    def may_be_continued(self) -> bool:
        """Whether another attempt, or another run of its job, would go on from its checkpoint."""
        return self.state == RunState.LOST or self.stop_reason == EndReason.MAX_COST

    @property
    def end_reason(self) -> EndReason | None:
        if not self.ended:
            return None
        usual = {RunState.LOST: EndReason.MACHINE_LOST, RunState.CANCELLED: EndReason.CANCEL}
        return self.reason or self.stop_reason or usual.get(self.state, EndReason.EXITED)

    @property
    def progress(self) -> tuple[int, ...]:
        """Of two records of one run, the one with the greater value is the newer."""
        steps = self.state != RunState.QUEUED, not self.is_pending, self.ended, self.final, self.saved
        return self.attempt, *steps, self.state != RunState.LOST


@dataclass(frozen=True)
class SavedFile:
    # Below the checkout, with forward slashes.
    path: str
    size: int
    sha256: str
    executable: bool = False


@dataclass(frozen=True)
class Environment:
    """What the command found installed when it started."""

    # The repository's files that it was installed from.
    installed_from: list[str] = field(default_factory=list)
    python: str = ""
    # Versions by name: all that its Python could import, the image's included.
    packages: dict[str, str] = field(default_factory=dict)
    # Those of them that came from a folder or an address, and from no index.
    direct_packages: list[str] = field(default_factory=list)
    # Each with its version and its build.
    conda_packages: dict[str, str] = field(default_factory=dict)
    # Those that the job has asked for.
    apt_packages: dict[str, str] = field(default_factory=dict)
    driver: str = ""
    # The newest CUDA that the driver can run. The one that a framework has brought is among the packages.
    cuda: str = ""


@dataclass(frozen=True)
class Manifest:
    """Written last, so that finding one means that all which it lists has been verified."""

    record: AttemptRecord
    log: SavedFile
    files: list[SavedFile]
    command: str
    machine: dict[str, Any]
    # In dollars, for all attempts.
    cost: float
    format: int = RUN_FORMAT
    # Where the command started, below the checkout.
    subfolder: str = ""
    env: dict[str, str] = field(default_factory=dict)
    # Their names alone.
    secrets: list[str] = field(default_factory=list)
    # None if the command never started, and in format 1.
    environment: Environment | None = None
    inputs: list[PinnedInput] = field(default_factory=list)
    image: str = ""

    @property
    def has_succeeded(self) -> bool:
        return self.record.state == RunState.SUCCEEDED and self.record.saved

    @classmethod
    def from_json(cls, text: bytes) -> "Manifest":
        given = json.loads(text)
        parts = {"record": from_document(AttemptRecord, given["record"]), "log": from_document(SavedFile, given["log"])}
        files = [from_document(SavedFile, it) for it in given["files"]]
        inputs = [from_document(PinnedInput, it) for it in given.get("inputs", ())]
        return from_document(
            cls, given | parts | {"files": files, "environment": environment_in(given), "inputs": inputs}
        )


def with_hashes(pins: Iterable[PinnedInput], record: AttemptRecord | None) -> list[PinnedInput]:
    """With what the machine has learnt by fetching them."""
    hashes = record.input_hashes if record else {}
    return [replace(pin, sha256=hashes.get(pin.path, pin.sha256)) for pin in pins]


def environment_in(document: dict[str, Any]) -> Environment | None:
    return from_document(Environment, found) if (found := document.get("environment")) else None


def declined(run_id: str, attempt: int, why: str, now: float) -> AttemptRecord:
    return AttemptRecord(
        run_id, attempt, RunState.LOST, saved=True, reason=EndReason.DECLINED, detail=why, ended_at=now
    )


def notify_variables(name: str, record: AttemptRecord) -> dict[str, str]:
    return {
        "GPULADDER_RUN_NAME": name,
        "GPULADDER_RUN_ID": record.run_id,
        "GPULADDER_RUN_STATE": record.shown_state,
        "GPULADDER_RUN_EXIT_CODE": "" if record.exit_code is None else str(record.exit_code),
        "GPULADDER_RUN_SAVED": "true" if record.saved else "false",
        "GPULADDER_ATTEMPT": str(record.attempt),
    }


def to_json(value: Any) -> bytes:
    """A dataclass, or JSON's own types around some, with camelCase keys. It is ASCII, whatever a file's name holds."""
    return json.dumps(value, default=_document).encode()


def from_document(kind: type[T], document: dict[str, Any]) -> T:
    """Keys that a later release may add are ignored."""
    known: Any = kind
    return kind(**{it.name: document[key] for it in fields(known) if (key := _camel(it.name)) in document})


def _document(value: Any) -> dict[str, Any]:
    return {_camel(it.name): getattr(value, it.name) for it in fields(value)}


@cache
def _camel(name: str) -> str:
    return re.sub(r"_(.)", lambda found: found[1].upper(), name)
