"""The policy for runs: what happens next, from a run's history and from what its cloud says of its machine.

`wait`, `pulumi up` and the reaper all ask `reconcile`, and only carry out its verdict."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal

from gpuladder.core.records import Rung
from gpuladder.core.run_history import LostMachine, RunHistory
from gpuladder.core.run_record import AttemptRecord, EndReason, RunState

MOST_BOOT_DEATHS = 2
_LIMITS = {EndReason.MAX_HOURS: "it has reached `maxHours`", EndReason.EXPIRY: "it has expired"}

# A machine that cannot be reached, or that is on its way up or down, is "running": only its cloud can say otherwise.
RunMachineState = Literal["none", "running", "failed", "stopped", "preempted", "gone"]


class NextStep(StrEnum):
    # An attempt has been counted, and no machine is known to have accepted it.
    START = "start"
    # The machine is at work, or is about to go.
    WATCH = "watch"
    # The attempt is lost, or was handed back. `Verdict.run` is ready for another machine.
    RECOVER = "recover"
    # The machine is stopped, or the command could not be started, and only the user changes that.
    HOLD = "hold"
    # No command will start again.
    DONE = "done"

    @property
    def starts_an_attempt(self) -> bool:
        return self in (NextStep.START, NextStep.RECOVER)


@dataclass(frozen=True)
class Verdict:
    step: NextStep
    run: RunHistory


def reconcile(
    run: RunHistory, machine: RunMachineState, now: float, *, disk_is_kept: bool = False, booted: float = 0
) -> Verdict:
    """`run` must hold a record that was read after the cloud was asked: a machine that has gone may have finished.

    `disk_is_kept` is for a lane whose files outlive a machine, and `booted` is when the machine last started."""
    record, disk_is_kept = run.current, disk_is_kept or machine != "gone"
    if run.finished:
        return Verdict(NextStep.DONE, run if disk_is_kept else _without_disk(run))
    if record and record.reason == EndReason.DECLINED:
        return Verdict(NextStep.RECOVER, _off_its_host(run).replace(record=None))
    if run.start_error and not run.current_attempt_accepted:
        return Verdict(NextStep.HOLD, run)
    if machine == "none" or (machine == "running" and not run.current_attempt_accepted):
        if limit := _limit_reached(run, now):
            return close(run, RunState.TIMED_OUT, _LIMITS[limit], now, limit)
        return Verdict(NextStep.START, run)
    if machine == "running":
        assert record is not None
        got_notice = record.stop_reason == EndReason.NOTICE
        if not record.final or (got_notice and booted <= (record.ended_at or 0)):
            return Verdict(NextStep.WATCH, run)
        if got_notice:
            return close(run, RunState.LOST, "its machine was stopped and started again", now)
        return _next_attempt(run, now, same_machine=True)
    is_over = record and record.ended and record.state != RunState.LOST
    # With no `results`, the record is only the last that a client saw. The machine's disk may have a later one.
    if machine == "stopped" and not (is_over and run.results):
        return Verdict(NextStep.HOLD, run)
    if record and is_over and (disk_is_kept or record.state != RunState.SUCCEEDED):
        unsaved = replace(record, saving=False, store_error=record.store_error or "the machine ended while it saved")
        return Verdict(NextStep.DONE, run.replace(record=unsaved))
    return _next_attempt(run, now, same_machine=machine == "failed")


def left_to_its_make(run: RunHistory, verdict: Verdict, now: float) -> Verdict:
    """The verdict on a run whose make chooses the machines. If its machine died at boot, it recovers as any run."""
    if verdict.step != NextStep.RECOVER or not (run.is_guest or run.any_attempt_started):
        return verdict
    if run.any_attempt_started:
        closed = close(run, RunState.LOST, "its machine was lost, and its make starts it again", now)
    else:
        closed = close(run, RunState.CANCELLED, "its machine has not started it, and its make goes on without it", now)
    return Verdict(NextStep.DONE, closed.run.replace(is_replaced=True))


def close(run: RunHistory, state: RunState, detail: str, now: float, reason: EndReason | None = None) -> Verdict:
    """Ends a run that no machine will end."""
    record = run.current or replace(
        run.record or AttemptRecord(run.id, run.attempt),
        attempt=run.attempt,
        saved=False,
        exit_code=None,
        ended_at=None,
        traffic_dollars=0,
    )
    reason = reason or (EndReason.CANCEL if state == RunState.CANCELLED else None)
    ended = replace(record, state=state, saving=False, detail=detail, ended_at=record.ended_at or now, reason=reason)
    return Verdict(NextStep.DONE, run.replace(record=ended, closed=True))


def rungs_after_losses(
    rungs: Sequence[Rung], lost: Sequence[LostMachine], *, keep_last_lane: bool = True
) -> tuple[Rung, ...]:
    """A rung that has taken a working machine away is tried after the others, though the last resort stays last.

    One whose machines die at boot is passed over."""
    deaths = Counter(machine.rung for machine in lost if machine.died_at_boot)
    taken = {machine.rung: turn for turn, machine in enumerate(lost, 1) if not machine.died_at_boot}
    skip = {"skip": f"{MOST_BOOT_DEATHS} of its machines died at boot in this run"}
    ordered = sorted(rungs, key=lambda rung: (keep_last_lane and rung.lane == rungs[-1].lane, taken.get(rung.name, 0)))
    return tuple(rung.model_copy(update=skip) if deaths[rung.name] >= MOST_BOOT_DEATHS else rung for rung in ordered)


def _next_attempt(run: RunHistory, now: float, *, same_machine: bool) -> Verdict:
    record, number = run.current, run.last_attempt
    what = record.detail if record and record.state == RunState.LOST else "its machine was lost"
    # A machine that was rented for other runs is not bootstrapped again for this one.
    same_machine = same_machine and (run.keep or not run.is_guest)
    if record and record.stop_reason == EndReason.CANCEL:
        return close(run, RunState.CANCELLED, "", now)
    if run.stopped_by_user and run.any_attempt_started:
        return close(run, RunState.LOST, "its machine was stopped, so it is not recovered", now)
    if run.record and not run.record.repeatable and not same_machine:
        return close(run, RunState.LOST, f"{what}, and the checkout there had edits that no other machine has", now)
    # A run that arrives as its machine ends is owed a machine of its own, even with no `recoveries`.
    never_arrived = run.is_guest and not run.current_attempt_accepted
    if number > run.recoveries and not never_arrived:
        return close(run, RunState.LOST, f"{what}, and `recoveries` ({run.recoveries}) allows no more attempts", now)
    if limit := _limit_reached(run, now):
        return close(run, RunState.LOST, f"{what}, and {_LIMITS[limit]}", now)
    following = run.replace(attempt=number + 1)
    if same_machine or run.claim is None:
        return Verdict(NextStep.RECOVER, following.replace(claim_was_used=same_machine, is_guest=False))
    lost = LostMachine(
        machine_id=run.claim.machine.id,
        rung=run.claim.rung.name,
        claim=run.claim,
        died_at_boot=not (run.current_attempt_accepted or run.is_guest),
        dollars=round(run.machine_cost(now), 4),
        idle_seconds=max(0, now - run.billed_until(now)) if run.claim.machine.members else None,
    )
    following = _off_its_host(following) if run.is_guest else following.replace(claim=None, presence=None)
    silent = [it.id for it in run.claim.machine.nodes if record and it.rank in record.silent_nodes]
    history = {"lost": (*run.lost, lost), "retired": (*run.retired, *silent, lost.machine_id)}
    return Verdict(NextStep.RECOVER, following.replace(claim_was_used=False, **history))


def _off_its_host(run: RunHistory) -> RunHistory:
    """A guest of a kept machine stays with that stack. Any other needs a stack of its own."""
    return run.replace(claim=None, presence=None, is_guest=False, stack=run.stack if run.keep else "")


def _limit_reached(run: RunHistory, now: float) -> EndReason | None:
    if run.max_seconds and run.record and run.record.started_at and now >= run.record.started_at + run.max_seconds:
        return EndReason.MAX_HOURS
    return EndReason.EXPIRY if run.expires and now >= run.expires else None


def _without_disk(run: RunHistory) -> RunHistory:
    """A run has not succeeded if the only copy of its outputs is gone."""
    record = run.current
    if record is None or record.saved or record.state != RunState.SUCCEEDED or not run.may_have_outputs:
        return run
    detail = "the command exited 0, but its machine was deleted before the outputs were saved"
    return run.replace(record=replace(record, state=RunState.LOST, detail=detail), closed=True)
