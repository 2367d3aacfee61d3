"""What the state of a group's nodes means for the run on it."""

from dataclasses import replace

from gpuladder.core.groups import missing_ranks
from gpuladder.core.reconcile import RunMachineState
from gpuladder.core.records import Machine
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import AttemptRecord, RunState


def state_of_group(run: RunHistory, group: Machine, head: RunMachineState) -> RunMachineState:
    """A group that cannot give the run another attempt as it is counts as preempted, so the run gives it up.

    While the attempt is live that is left to the head, which may be saving what the others have written."""
    record = run.current
    is_lost = record is not None and record.final and record.state == RunState.LOST
    if run.finished or head in ("gone", "preempted"):
        return head
    if head == "failed":
        return "preempted"
    is_broken = bool(missing_ranks(group) or (record and record.silent_nodes))
    if head == "running":
        return "preempted" if is_broken and (is_lost or not run.current_attempt_accepted) else head
    # With no client near, the survivors of a lost attempt stop themselves.
    return "preempted" if is_lost and not run.stopped_by_user else head


def lost_with_its_head(run: RunHistory, of_a_worker: AttemptRecord | None) -> AttemptRecord | None:
    """The run's record, if the worker's says that the head has gone silent in this attempt."""
    word = of_a_worker
    if not (word and word.final and word.state == RunState.LOST and 0 in word.silent_nodes):
        return None
    if word.attempt < run.last_attempt:
        return None
    traffic = run.current.traffic_dollars if run.current else 0
    return replace(word, saved=False, traffic_dollars=traffic)
