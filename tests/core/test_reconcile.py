"""What comes next for a run."""

from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuladder.core.reconcile import RunMachineState, reconcile, rungs_after_losses
from gpuladder.core.run_history import LostMachine, RunHistory
from gpuladder.core.run_record import AttemptRecord, RunState
from gpuladder.core.run_status import RunStatus
from tests.support.fakes import DAY, NOW, claim_for, order_for

CLAIM = claim_for("runpod")
RUNNING = {"state": "running"}
SUCCEEDED = {"state": "succeeded", "exit_code": 0, "ended_at": NOW}
NOTICE = {"state": "lost", "stop_reason": "notice", "ended_at": NOW, "saved": True}
GUEST = {"is_guest": True, "results": "s3://lab/runs"}
QUEUED = {"state": "queued", "accepted_at": NOW, "started_at": None}
DECLINED = {"state": "lost", "reason": "declined", "started_at": None, "saved": True}


def history(record=None, **fields):
    usual = {"id": "r1", "key": "k", "created": NOW, "recoveries": 3, "outputs": ("out",), "expires": NOW + DAY}
    known = record and AttemptRecord(**{"run_id": "r1", "attempt": 1, "started_at": NOW} | record)
    return RunHistory(**usual | {"claim": CLAIM, "record": known} | fields)


@pytest.mark.parametrize(
    ("record", "fields", "machine", "step", "attempt", "state"),
    [
        (None, {"claim": None}, "none", "start", 1, None),
        (None, {}, "running", "start", 1, None),
        (None, {"start_error": "no store"}, "running", "hold", 1, None),
        (None, {"expires": NOW}, "running", "done", 1, "timed-out"),
        (None, {}, "gone", "recover", 2, None),
        (RUNNING, {}, "running", "watch", 1, "running"),
        (RUNNING, {}, "stopped", "hold", 1, "running"),
        (RUNNING, {}, "gone", "recover", 2, None),
        (RUNNING, {}, "preempted", "recover", 2, None),
        (RUNNING, {}, "failed", "recover", 2, None),
        (RUNNING | {"attempt": 3}, {}, "gone", "recover", 4, None),
        (RUNNING, {"recoveries": 0}, "gone", "done", 1, "lost"),
        (RUNNING, {"expires": NOW}, "gone", "done", 1, "lost"),
        (RUNNING, {"max_seconds": 60}, "gone", "done", 1, "lost"),
        (RUNNING, {"stopped_by_user": True}, "gone", "done", 1, "lost"),
        (RUNNING | {"repeatable": False}, {}, "gone", "done", 1, "lost"),
        (RUNNING | {"stop_reason": "cancel"}, {}, "gone", "done", 1, "cancelled"),
        (NOTICE, {}, "running", "watch", 1, "lost"),
        (NOTICE, {}, "preempted", "recover", 2, None),
        ({"state": "lost"}, {}, "running", "recover", 2, None),
        (SUCCEEDED | {"saved": True}, {}, "gone", "done", 1, "succeeded"),
        (SUCCEEDED, {}, "stopped", "done", 1, "succeeded"),
        (SUCCEEDED, {}, "gone", "done", 1, "lost"),
        (SUCCEEDED | {"saving": True}, {}, "running", "watch", 1, "saving"),
        (SUCCEEDED | {"saving": True}, {"results": "s3://lab/runs"}, "stopped", "done", 1, "failed"),
        (SUCCEEDED | {"saving": True}, {}, "stopped", "hold", 1, "saving"),
        (SUCCEEDED | {"saving": True}, {}, "gone", "recover", 2, None),
        ({"state": "failed", "saving": True}, {}, "gone", "done", 1, "failed"),
        # A run that was handed to a machine that was up.
        (None, GUEST, "running", "start", 1, None),
        (QUEUED, GUEST, "running", "watch", 1, "queued"),
        (QUEUED, GUEST, "gone", "recover", 2, None),
        (DECLINED, GUEST | {"recoveries": 0}, "running", "recover", 1, None),
        (None, GUEST | {"recoveries": 0}, "gone", "recover", 2, None),
        (None, GUEST, "stopped", "hold", 1, None),
        (RUNNING, GUEST | {"recoveries": 0}, "gone", "done", 1, "lost"),
    ],
)
def test_the_next_step(record, fields, machine, step, attempt, state):
    verdict = reconcile(history(record, **fields), machine, NOW + 60)
    current = verdict.run.current
    assert (verdict.step, verdict.run.attempt, current and current.shown_state) == (step, attempt, state)


records = st.fixed_dictionaries(
    {
        "state": st.sampled_from([state for state in RunState if state != "saving"]),
        "attempt": st.integers(1, 4),
        "saving": st.booleans(),
        "saved": st.booleans(),
        "stop_reason": st.sampled_from([None, "notice", "cancel"]),
    }
)


@settings(derandomize=True, max_examples=500, database=None)
@given(records, st.sampled_from(get_args(RunMachineState)[1:]), st.integers(0, 2 * DAY), st.booleans())
def test_another_attempt_is_bounded_and_only_for_a_run_that_has_neither_finished_nor_a_live_command(
    record, machine, age, stopped
):
    run = history(record, stopped_by_user=stopped)
    verdict = reconcile(run, machine, NOW + age)
    if verdict.step == "recover":
        assert verdict.run.attempt == record["attempt"] + 1 <= 4
        assert (run.finished, stopped, machine == "stopped", age < DAY) == (False, False, False, True)
        assert machine != "running" or run.record.final
    if verdict.step == "done":
        assert reconcile(verdict.run, machine, NOW + age).step == "done"
        assert verdict.run.current.shown_state != "succeeded" or record["saved"] or machine != "gone"


@settings(derandomize=True, max_examples=100, database=None)
@given(st.permutations([{"state": "starting"}, RUNNING, SUCCEEDED | {"saving": True}, SUCCEEDED | {"saved": True}]))
def test_records_may_arrive_in_any_order(order):
    run = history()
    for record in order:
        run = run.with_newer_record(history(record).record).with_newer_record(AttemptRecord("another run", 9))
    assert (run.finished, run.is_saved) == (True, True)


def test_a_lost_machine_is_paid_for_and_never_used_again():
    run = reconcile(history(RUNNING), "gone", NOW + 3600).run
    assert (run.retired, run.claim, run.cost(NOW + DAY)) == ((CLAIM.machine.id,), None, CLAIM.cost_per_hour)


def test_a_rung_that_lost_a_machine_comes_later_and_one_with_two_deaths_at_boot_is_skipped():
    rungs = order_for(intent="lora-7b").request.rungs
    first, second = (rung.name for rung in rungs[:2])

    def after(*losses):
        lost = [LostMachine(machine_id="m", rung=name, died_at_boot=at_boot, dollars=0) for name, at_boot in losses]
        return [rung.name for rung in rungs_after_losses(rungs, lost) if not rung.skip]

    assert after((first, True)) == after()
    assert after((first, True), (first, True)) == after()[1:]
    assert after((first, False))[0] == second
    assert first in after((first, False))
    assert after((first, False))[-1] == after(("runpod", False))[-1] == "runpod"


@pytest.mark.parametrize(
    ("state", "code", "status"),
    [
        *(("succeeded", 0, 0), ("failed", 3, 3), ("failed", 0, 1), ("timed-out", 0, 124)),
        *(("stalled", 143, 124), ("cancelled", 0, 143), ("lost", 0, 68)),
    ],
)
def test_only_success_exits_0(state, code, status):
    assert RunStatus(name="n", stack="s", state=state, exit_code=code).exit_status == status


@pytest.mark.parametrize(
    ("record", "other", "step"),
    [
        (None, {}, "hold"),
        (None, {"start_error": ""}, "recover"),
        (None, {"retired": ("an earlier machine",)}, "recover"),
        (RUNNING, {}, "recover"),
    ],
    ids=["its machine was deleted for it", "no failure", "it has been tried again since", "it did start"],
)
def test_a_failed_start_that_its_store_never_heard_of_is_no_loss_to_recover(record, other, step):
    failed = history(**{"start_error": "the store is down", "claim": None, "retired": (CLAIM.machine.id,)} | other)
    run = history(record).with_failed_start_of(failed)
    assert reconcile(run, "gone" if run.claim else "none", NOW).step == step
