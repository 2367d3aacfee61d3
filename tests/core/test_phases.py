"""Where a run's time and money went."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuladder.core.phases import phases_of
from gpuladder.core.run_history import LostMachine, RunHistory
from gpuladder.core.run_record import AttemptRecord, RunState
from tests.support.fakes import NOW, claim_for

CLAIM = claim_for("runpod")
BEGAN = max(NOW, CLAIM.marker.claimed)
LOST = {"attempt": 2, "lost": (LostMachine(machine_id="m", rung="r", died_at_boot=False, dollars=1.5),)}
INPUTS = {"inputs": ("data",)}
TIMES = {"booted_at": 60, "installed_at": 100, "accepted_at": 110, "taken_at": 110, "started_at": 130}
TIMES |= {"command_at": 130, "ended_at": 500}
ENDED = TIMES | {"state": "succeeded", "saving_seconds": 7}


def run_with(record, **fields):
    """The record's times count from the claim."""
    if record is not None:
        record = {key: BEGAN + it if key.endswith("_at") and it is not None else it for key, it in record.items()}
        record = AttemptRecord("r1", fields.get("attempt", 1), **record)
    return RunHistory(id="r1", created=NOW, claim=CLAIM, record=record).replace(**fields)


@pytest.mark.parametrize(
    ("record", "fields", "seconds"),
    [
        (ENDED, INPUTS, {"boot": 60, "install": 40, "inputs": 30, "the command": 370, "saving": 7}),
        (ENDED, {}, {"boot": 60, "install": 70, "the command": 370, "saving": 7}),
        (ENDED | {"saving": True}, {}, {"boot": 60, "install": 70, "the command": 370, "saving": 500}),
        (TIMES | {"state": "running", "ended_at": None}, {}, {"boot": 60, "install": 70, "the command": 870}),
        (
            ENDED | {"installed_at": 115},
            INPUTS | {"is_guest": True},
            {"install": 5, "inputs": 15, "the command": 370, "saving": 7},
        ),
        (
            ENDED | {"started_at": -900},
            LOST | {"checkpoints": ("ckpt",)},
            {"machines that were lost": None, "boot": 60, "install": 40, "inputs": 30, "the command": 370, "saving": 7},
        ),
        (
            ENDED | {"started_at": 80},
            {"attempt": 2, "claim_was_used": True},
            {"earlier attempts": 110, "install": 20, "the command": 370, "saving": 7},
        ),
        (None, LOST, {"machines that were lost": None, "boot and install": 1000}),
        ({"state": "queued", "accepted_at": 5}, {"is_guest": True}, {}),
        ({"state": "failed", "accepted_at": 5, "taken_at": 5, "ended_at": 9}, {"is_guest": True}, {"install": 4}),
        ({"state": "failed", "started_at": 130, "ended_at": 500}, {}, {"boot and install": 130, "the command": 370}),
    ],
)
def test_each_phase_has_its_time(record, fields, seconds):
    phases = phases_of(run_with(record, **fields), BEGAN + 1000)
    assert [(it.name, it.seconds) for it in phases] == list(seconds.items())


@given(
    st.fixed_dictionaries(
        dict.fromkeys(TIMES, st.none() | st.integers(-500, 5000))
        | {"state": st.sampled_from(RunState), "saving": st.booleans()}
        | {"saving_seconds": st.integers(0, 99), "traffic_dollars": st.sampled_from([0, 0.25])}
    ),
    st.fixed_dictionaries({}, optional={"is_guest": st.booleans(), "claim_was_used": st.booleans()}),
    st.sampled_from([{}, LOST, INPUTS, {"claim": None}, {"expires": BEGAN + 300}]),
)
def test_the_costs_add_up_whatever_the_machines_clock_has_said(record, flags, fields):
    phases = phases_of(run := run_with(record, **flags, **fields), now := BEGAN + 1000)
    assert sum(it.cost for it in phases) == pytest.approx(run.cost(now), abs=0.00011)
    assert all(it.cost >= 0 for it in phases)
