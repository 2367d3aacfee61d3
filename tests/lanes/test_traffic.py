"""Checkpoints that leave GCP are part of the price, before renting and in the cost records."""

from dataclasses import replace

import pytest

from gpuladder.core.costs import CostRecord, usage_of
from gpuladder.core.reconcile import reconcile
from gpuladder.core.records import Site
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import AttemptRecord
from gpuladder.core.tables import offer_row
from gpuladder.local.payload import Payload
from gpuladder.runs.assigning import assignment_for
from gpuladder.store.opening import store_access
from tests.support.fakes import claim_for, order_for, settings_for

R2 = "s3://lab/runs?endpoint=https://r2.example"
# A spot A100 is $3.04 an hour, and its disk $0.03.
RUN = {"run": "true", "intent": "lora-7b", "spot": "true", "checkpoints": "ckpt", "results": R2}


def first_rung(lane="gcp", **config):
    return next(rung for rung in order_for(**RUN | config).request.rungs if rung.lane == lane)


def test_the_price_shown_and_max_price_count_the_budget_for_traffic():
    rung = first_rung()
    assert (rung.price, rung.full_price) == (3.04, pytest.approx(3.04 * 1.1 + rung.disk_price, abs=1e-4))
    *_, an_hour, ten_hours, _, note = offer_row(rung, 10)
    assert (an_hour, ten_hours) == (f"${rung.full_price:.2f}", f"${rung.full_price * 10:.2f}")
    assert "includes $0.30 an hour for checkpoint traffic" in note
    assert "with its disk and checkpoint traffic is above maxPrice" in first_rung(maxPrice=3.2).skip
    assert first_rung(maxPrice=3.5).skip is None


@pytest.mark.parametrize(
    "config",
    [
        {"results": "gs://lab/runs"},
        {"results": "s3://lab/runs?endpoint=storage.googleapis.com"},
        {"results": "file:///shared"},
        {"checkpoints": ""},
        {"lane": "runpod"},
    ],
    ids=str,
)
def test_checkpoints_that_are_not_billed_add_nothing(config):
    rung = first_rung(maxPrice=5, checkpointMinutes=10, **config)
    assert (rung.skip, rung.full_price, "traffic" in rung.detail) == (None, rung.price_with_disk, False)


def test_a_fixed_interval_is_priced_by_the_gib_and_cannot_be_held_to_max_price():
    assert "plus $0.72 an hour in traffic for each GiB" in first_rung(checkpointMinutes=10).detail
    assert "cannot be held to maxPrice" in first_rung(checkpointMinutes=10, maxPrice=99).skip


def test_the_machine_is_given_a_budget_unless_the_user_has_set_the_interval():
    claim = claim_for("gcp", **RUN)

    def told(**config):
        settings = settings_for(**RUN | config)
        job = assignment_for(
            RunHistory(id="r1", created=0, claim=claim), settings, Payload(), store_access(settings.results, {})
        )
        return job.checkpoint_seconds, job.traffic_price, job.traffic_budget

    assert told() == (600, 0.12, pytest.approx(0.304))
    assert told(checkpointMinutes=10) == (600, 0.12, None)
    assert told(results="gs://lab")[1] == 0


@pytest.mark.parametrize(
    ("lane", "config", "seconds"),
    [("gcp", {}, 10), ("gcp", {"killAfterSeconds": 99}, 10), ("aws", {}, 60), ("aws", {"killAfterSeconds": 3}, 3)],
)
def test_a_command_is_given_as_much_of_a_notice_as_leaves_time_to_send_its_checkpoint(lane, config, seconds):
    claim = claim_for("gcp", **RUN).model_copy(update={"site": Site(key=lane, lane=lane)})
    job = assignment_for(RunHistory(id="r1", created=0, claim=claim), settings_for(**RUN | config), Payload(), None)
    assert job.notice_pause_seconds == seconds


def test_traffic_is_counted_once_however_often_it_was_seen_and_outlives_its_machine():
    claim = claim_for("gcp", **RUN)
    start = claim.marker.claimed

    def run_at(hour, dollars, run_id="first"):
        record = AttemptRecord(run_id, 1, "running", started_at=start, checkpoint_at=start + hour * 3600)
        run = RunHistory(id=run_id, key="", created=start, recoveries=1, claim=claim)
        return run.with_newer_record(replace(record, traffic_dollars=dollars))

    seen = [run_at(1, 1.5), run_at(3, 4), run_at(3, 4), run_at(5, 0.25, "second")]
    records = [CostRecord.traffic_of(run, start) for run in seen]
    rented, now = CostRecord.of(claim.site, claim.machine, "rented", start), start + 6 * 3600

    def traffic(since):
        with_it, without = (usage_of([rented, *more], now).cost(now, since).dollars for more in (records, []))
        return round(with_it - without, 4)

    assert (traffic(0), traffic(start + 2 * 3600)) == (4.25, 2.75)
    assert seen[1].cost(now) == reconcile(seen[1], "gone", now).run.cost(now) == round(6 * claim.cost_per_hour + 4, 4)
