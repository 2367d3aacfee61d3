"""Offers are compared by what a job would cost, with its traffic."""

import pytest

from gpuladder.core.pinned_inputs import InputKind, InputSource, PinnedInput, Protocol
from gpuladder.core.ranking import rank
from gpuladder.core.records import Rung
from gpuladder.core.traffic import Bucket
from gpuladder.lanes.traffic import expected_traffic, with_traffic
from gpuladder.store.opening import store_access
from gpuladder.store.providers import bucket_at
from tests.support.fakes import NOW, order_for, settings_for

GIB = 2**30


def offer(lane, price, name=None, **more):
    return Rung(name=name or lane, lane=lane, site=lane, gpu_type="H100", gpu_count=1, price=price, **more)


OFFERS = [
    offer("gcp", 3.5),
    offer("aws", 4, "east", options={"region": "us-east-1"}),
    offer("aws", 4, "west", options={"region": "us-west-2"}),
    offer("vast", 1.9, "dear traffic", price_per_gib_in=0.04, price_per_gib_out=0.04),
    offer("vast", 2, "cheap traffic", price_per_gib_in=0.001, price_per_gib_out=0.001),
    offer("runpod", 2.5),
]


def reading(url, gib, results=None, **options):
    pin = PinnedInput("data", url or "data", InputKind.BUCKET, "", 1, gib * GIB)
    sources = {"data": InputSource(Protocol.BUCKET, url, options=options)} if url else {}
    return expected_traffic([pin], sources, results and store_access(results, {"region": "us-west-2"}))


def ladder(traffic, **config):
    settings = settings_for(**{"run": "true", "order": "cheapest"} | config)
    return rank([with_traffic(it, settings, traffic) for it in OFFERS], settings).rungs


@pytest.mark.parametrize(
    ("traffic", "config", "first"),
    [
        (None, {}, "cheap traffic"),
        (None, {"hours": 100}, "dear traffic"),
        (reading("s3://lab", 500, region="us-west-2"), {}, "west"),
        (reading("s3://lab", 500, region="us-east-1"), {"maxHours": 10}, "east"),
        (reading("s3://lab", 500, region="us-east-1"), {"hours": 100, "maxHours": 200}, "cheap traffic"),
        (reading("s3://lab", 500, endpoint="https://r2.example"), {}, "runpod"),
        (reading("gs://lab", 500), {}, "gcp"),
        (reading(None, 500, "s3://lab/runs"), {}, "west"),
        (reading(None, 500), {}, "runpod"),
    ],
)
def test_the_cheapest_is_the_cheapest_for_that_job(traffic, config, first):
    assert ladder(traffic, **config)[0].name == first


def test_each_clouds_bill_for_the_inputs_is_shown_and_another_order_keeps_its_lanes():
    traffic = reading("s3://lab", 500, region="us-east-1")
    rungs = {rung.name: rung for rung in ladder(traffic)}
    costs = {name: rung.input_cost for name, rung in rungs.items()}
    assert costs == {"east": None, "west": 10, "gcp": 45, "runpod": 45, "cheap traffic": 45.5, "dear traffic": 65}
    assert "plus $45.00 to fetch the inputs; $47.50 an hour with the traffic of 1 h" in rungs["runpod"].detail
    assert [rung.lane for rung in ladder(traffic, order="ladder")] == [rung.lane for rung in OFFERS]


def test_checkpoints_count_by_where_they_go():
    def whole(results, **config):
        rungs = ladder(None, checkpoints="ck", results=results, hours=1000, **config)
        return {rung.name: rung.ranking_price for rung in rungs}

    prices = whole("s3://lab/runs?region=us-east-1")
    assert [prices[name] for name in ("east", "west", "gcp")] == pytest.approx([4, 4.12, 3.85], abs=0.001)
    assert whole("s3://lab/runs", checkpointMinutes=1)["gcp"] == pytest.approx(3.5 + 60 * 0.12, abs=0.001)


def test_max_cost_pays_for_the_inputs_first_and_max_price_does_not():
    traffic = reading("s3://lab", 500, region="us-east-1")
    rungs = {rung.name: rung for rung in ladder(traffic, maxCost=30, maxPrice=4)}
    assert [name for name, rung in rungs.items() if not rung.skip] == ["east", "west"]
    assert "fetching the inputs would cost $45.00" in rungs["runpod"].skip
    order = order_for(run="true", maxCost=30)
    hours = [(order.marker(rungs[name], NOW).cutoff - NOW) / 3600 for name in ("east", "west")]
    assert hours == pytest.approx([30 / 4, 20 / 4], abs=0.01)


@pytest.mark.parametrize(
    ("url", "options", "provider", "region"),
    [
        ("s3://lab", {"region": "eu-west-1"}, "s3", "eu-west-1"),
        ("s3://lab?endpoint=https://s3.us-gov-west-1.amazonaws.com", {}, "s3", "us-gov-west-1"),
        ("s3://lab?region=auto", {"endpoint": "https://r2.example"}, "other", ""),
        ("s3://lab?endpoint=notamazonaws.com", {}, "other", ""),
        ("s3://lab?endpoint=storage.googleapis.com", {}, "gs", ""),
        ("gs://lab", {}, "gs", ""),
        ("file:///shared", {}, "folder", ""),
        ("https://data.example/a", {}, "other", ""),
        ("", {}, "other", ""),
    ],
)
def test_a_buckets_provider_is_told_from_its_address(url, options, provider, region):
    assert bucket_at(url, options) == Bucket(provider=provider, region=region)
