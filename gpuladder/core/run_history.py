"""RunHistory: one execution of a job, as its store records it. It has no secret, and is a stored format."""

from typing import Any, Self

from pydantic import Field

from gpuladder.core.job import Job
from gpuladder.core.job_keys import Awaited
from gpuladder.core.pinned_inputs import PinnedInput
from gpuladder.core.records import Claim, Presence, Record
from gpuladder.core.run_record import RUN_FORMAT, AttemptRecord, EndReason, RunState

_MOST_KEYS = 100


class LostMachine(Record):
    machine_id: str
    rung: str
    # It went before the command had started on it.
    died_at_boot: bool
    dollars: float
    # A preempted one may still exist, with a person's work on it.
    claim: Claim | None = None
    # Of a group: from the attempt's end until that was noticed. Its other nodes have billed for some of that.
    idle_seconds: float | None = None


class InMake(Record):
    """What a run is to the `make` that has started it."""

    id: str
    # The job's name, and the member's after a slash.
    job: str
    # False for a job with `keep`, whose machine is its own, and which is recovered as any run is.
    is_packed: bool = True
    # Whether no other computer may rent for it, since only its make knows of its budget or its mounts.
    needs_its_make: bool = False
    # Its share of the GPUs of the machine that is rented for it, where that is to take several members at once.
    gpus: int | None = None
    # For a job with no GPU: for how long it may hold a machine that has some.
    most_seconds: float | None = None
    # These are as the agent's Assignment has them.
    earlier_runs: dict[str, int] = {}
    mounts: tuple[str, ...] = ()
    awaited: Awaited | None = None


class RunHistory(Record):
    format: int = RUN_FORMAT
    # It names folders, and may have been read from a store.
    id: str = Field(pattern=r"^\w[\w-]*$")
    # These three find it in a store: the project's id, and the person and the name that it was submitted under.
    project: str = ""
    owner: str = ""
    name: str = ""
    # What was asked for, with its secrets by name alone. Format 1 did not record it.
    job: Job | None = None
    # Set where format 1 has put its files: below the stack's name, and not below runs/.
    format_1_prefix: str = ""
    # Set on a copy of a run with no `results` whose store is another computer's folder. Only that one recovers it.
    is_recorded_elsewhere: bool = False
    # For a run that a stack's settings describe, a digest of those. `pulumi up` starts no run whose key it has seen.
    key: str = ""
    earlier_keys: tuple[str, ...] = ()
    # By name, a digest of each thing that went into it. Format 1 did not record it.
    made_of: dict[str, str] = {}
    make: InMake | None = None
    inputs: tuple[PinnedInput, ...] = ()
    # The snapshot of a checkout that it was given, if any.
    snapshot: str = ""
    # The settings that its checkout gave, by key. A run of its name that is typed outside any code goes on with them.
    from_checkout: dict[str, str] = {}
    # Below the checkout, where the command starts.
    subfolder: str = ""
    # The names of its secrets.
    secrets: tuple[str, ...] = ()
    created: float
    # From the settings, as they were when it was made.
    results: str | None = None
    # As found out before its first record was written there.
    results_has_conditional_writes: bool = True
    # Where the key to `results` was found, if the settings do not name that file.
    env_file: str = ""
    outputs: tuple[str, ...] = ()
    # Whether, with none named, the outputs are what the command writes. Otherwise such a run has only its log.
    default_outputs: bool = False
    checkpoints: tuple[str, ...] = ()
    recoveries: int = 0
    max_seconds: float | None = None
    # The checkout's name in the workspace.
    folder: str = "work"
    # Whether the machine outlives the run.
    keep: bool = False
    # For how long its machine then waits for another run.
    linger_seconds: float = 0
    # The stack that has its machine, or is to rent one. It is empty until one has been chosen.
    stack: str = ""
    # Whether its job has laid anything over that stack's settings. The state has that among its secrets.
    has_overrides: bool = False
    # Whether it was handed to a machine that was up already, with no `pulumi up`.
    is_guest: bool = False
    # The stack of the machine that it was first handed to, whose key its secrets are sealed with.
    sealed_by: str = ""

    # The attempt that a client has last counted. One that `retryOn` starts shows in `record` alone.
    attempt: int = 1
    # That attempt's machine, once there is one.
    claim: Claim | None = None
    # How that machine was reached, and when the attempt was sent to it.
    presence: Presence | None = None
    placed_at: float = 0
    # Whether an earlier attempt ran on it too.
    claim_was_used: bool = False
    lost: tuple[LostMachine, ...] = ()
    # The ids of the stack's machines that this run must not use. A preempted one may still exist, stopped.
    retired: tuple[str, ...] = ()
    # When the first machine's life began, and when every machine of the run expires.
    life_start: int | None = None
    expires: int | None = None
    # The most recent that is known, which may be an earlier attempt's.
    record: AttemptRecord | None = None
    stopped_by_user: bool = False
    # Why the command could not be started. Only `up` or a new `run` then tries again.
    start_error: str = ""
    # A client has ended it, since no machine could.
    closed: bool = False
    # It was closed where another attempt was due. Its make starts another run instead, on whichever machine it has.
    is_replaced: bool = False
    # Its cloud has confirmed that the machine is gone, after the run had finished.
    machine_has_ended: bool = False

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def after(self, earlier: "RunHistory | None") -> Self:
        """With the keys of another run of this name, and of those before it, as ones not to start again."""
        if earlier is None:
            return self
        keys = dict.fromkeys((*earlier.earlier_keys, *[earlier.key] * earlier.any_attempt_started, *self.earlier_keys))
        return self.replace(earlier_keys=tuple(key for key in keys if key not in ("", self.key))[-_MOST_KEYS:])

    @property
    def current(self) -> AttemptRecord | None:
        """The record, unless it is of an attempt that has been given up."""
        return self.record if self.record and self.record.attempt >= self.attempt else None

    @property
    def last_attempt(self) -> int:
        """With those that `retryOn` has started."""
        return max(self.attempt, self.record.attempt if self.record else 0)

    @property
    def any_attempt_started(self) -> bool:
        """Whether any attempt is known to have started its command."""
        return bool(self.record and self.record.started_at)

    @property
    def current_attempt_accepted(self) -> bool:
        """Whether the machine is known to have taken over the attempt that was last counted."""
        record = self.current
        return bool(record and (record.accepted_at or not record.is_pending or record.attempt > self.attempt))

    @property
    def finished(self) -> bool:
        return bool(self.current and self.current.final and (self.current.state != RunState.LOST or self.closed))

    @property
    def placement(self) -> tuple[object, ...]:
        """The fields that clients decide. A record is added only if this is still as its writer last saw it."""
        return self.attempt, self.stack, self.claim and self.claim.machine.id, self.is_guest, self.closed

    @property
    def image(self) -> str:
        """With its digest. A kept machine has its own, whether or not the job names it."""
        return self.claim.image.reference if self.claim and self.claim.image else (self.job and self.job.image) or ""

    @property
    def store_prefix(self) -> str:
        """Its folder in `results`."""
        return self.format_1_prefix or f"runs/{self.id}"

    @property
    def may_share_its_machine(self) -> bool:
        return self.is_guest or self.keep or self.linger_seconds > 0

    @property
    def may_have_outputs(self) -> bool:
        """Whether it has, or may yet have, files to lose."""
        wrote_none = self.finished and self.current is not None and self.current.output_files == 0
        return (bool(self.outputs) and (self.any_attempt_started or not wrote_none)) or (
            self.default_outputs and not wrote_none
        )

    @property
    def is_kept_for_missing_output(self) -> bool:
        """Its work may be on the machine under another name, so the machine is stopped and not deleted."""
        return self.finished and not self.is_saved and self.current is not None and bool(self.current.missing_outputs)

    @property
    def is_saved(self) -> bool:
        return bool(self.current and self.current.final and self.current.saved)

    @property
    def is_in_store(self) -> bool:
        return self.is_saved and self.current is not None and not self.current.pulled

    @property
    def releases_machine(self) -> bool:
        """A lost run's machine may hold a newer checkpoint than its store, so it stays until it expires."""
        return self.is_saved and not self.keep and self.current is not None and self.current.state != RunState.LOST

    @property
    def stamp(self) -> str:
        return f"{self.id}/{self.attempt}/{self.keep}"

    def with_newer_record(self, record: AttemptRecord | None) -> Self:
        """With this record, if it is the run's own and not behind the one that is known.

        A record that a machine has declined the run is ignored once the run has left that machine."""
        if record is None or record.run_id != self.id or (self.record and record.progress < self.record.progress):
            return self
        if record.reason == EndReason.DECLINED and not self.is_guest:
            return self
        return self.replace(record=record)

    def with_failed_start_of(self, other: Self) -> Self:
        """A start that failed because `results` was down is only in the other copies, and must not pass for a loss."""
        has_left = self.claim and self.claim.machine.id in other.retired and other.attempt == self.attempt
        if not (other.start_error and has_left) or self.finished or self.current_attempt_accepted:
            return self
        fields = ("start_error", "claim", "presence", "retired", "life_start", "expires")
        return self.replace(**{name: getattr(other, name) for name in fields})

    def is_on(self, claim: Claim | None) -> bool:
        return bool(claim and self.claim and self.claim.machine.id == claim.machine.id)

    def placed_on(self, claim: Claim | None, expires: int | None) -> Self:
        """On that machine, unless the run has given it up, has another, or has ended."""
        if claim is None or claim.machine.id in self.retired:
            return self
        if (self.claim.machine.id != claim.machine.id) if self.claim else self.finished:
            return self
        # Each record repeats the claim, so it keeps only the rungs that were asked, and the start of their answers.
        asked = [it for it in claim.selection.attempts if it.outcome != "skipped" and not self.is_guest]
        tried = tuple(it.model_copy(update={"detail": it.detail[:100]}) for it in asked[-40:])
        brief = claim.model_copy(update={"selection": claim.selection.model_copy(update={"attempts": tried})})
        return self.replace(claim=brief, life_start=claim.marker.life_start, expires=expires)

    @property
    def billed_from(self) -> float:
        """A machine that was there before the run counts from the run's start, and not while the run is queued."""
        waited_until = self.is_guest and self.current and (self.current.taken_at or self.current.ended_at)
        return max(self.created, self.claim.marker.claimed, waited_until or 0) if self.claim else self.created

    def cost(self, now: float) -> float:
        """An estimate in dollars, from each machine's hourly price. A lost one counts until it was missed."""
        return round(sum(lost.dollars for lost in self.lost) + self.machine_cost(now), 4)

    def billed_until(self, now: float) -> float:
        if self.current and self.current.final and self.current.ended_at:
            return self.current.ended_at + self.current.saving_seconds
        return min(now, self.expires or now)

    def machine_cost(self, now: float) -> float:
        if self.current and self.current.state == RunState.QUEUED:
            return 0
        until = self.billed_until(now)
        traffic = self.current.traffic_dollars if self.current else 0
        return self.claim.cost_per_hour * max(0, until - self.billed_from) / 3600 + traffic if self.claim else 0
