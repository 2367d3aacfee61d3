import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuladder.core.costs import Bill, CostRecord, usage_of
from gpuladder.core.durations import start_of
from gpuladder.core.errors import SettingsError

HOUR = 3600
# As it is stored.
RENTED = CostRecord.model_validate_json(
    """{"format": 1, "machine": "m", "machineId": "1", "name": "epm-a", "owner": "ada", "lane": "x", "site": "x",
    "claimed": 0, "change": "rented", "at": 0, "exact": true, "boot": 0, "due": 36000, "gpuCount": 1, "price": 4,
    "diskPrice": 0.5, "stoppedPrice": 1}"""
)


def then(change, hour, **more):
    return RENTED.model_copy(update={"change": change, "at": hour * HOUR} | more)


def cost(*records, now=100, since=0, bills=()):
    found = usage_of([RENTED, *records], now * HOUR).cost(now * HOUR, since * HOUR, bills)
    return round(found.hours, 6), round(found.stopped_hours, 6), round(found.dollars, 6)


LIFE = [then("stopped", 2), then("running", 5, boot=5), then("stopped", 6, boot=5), then("gone", 8)]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        pytest.param([], (100, 0, 450), id="still running"),
        pytest.param([then("gone", 2)], (2, 0, 9), id="terminated"),
        pytest.param(LIFE, (3, 5, 18.5), id="stopped hours at the disk's price"),
        pytest.param([then("gone", 50, exact=False)], (10, 0, 45), id="ended itself at its expiry"),
        pytest.param([then("gone", 3, exact=False)], (3, 0, 13.5), id="missed before its expiry"),
        pytest.param([then("due", 1, due=20 * HOUR), then("gone", 50, exact=False)], (20, 0, 90), id="extended"),
        pytest.param([then("gone", 50, exact=False), then("due", 51, due=HOUR)], (1, 0, 4.5), id="after its run"),
        pytest.param([then("stopped", 50, exact=False), then("gone", 60)], (10, 50, 95), id="stopped itself"),
        pytest.param([then("gone", 2), then("gone", 1, exact=False), then("gone", 9)], (2, 0, 9), id="seen by three"),
        pytest.param(
            [then("stopped", 1), then("running", 2, boot=2, gpu_count=0, price=0), then("gone", 4)],
            (3, 1, 6.5),
            id="started without its GPUs",
        ),
    ],
)
def test_a_machines_cost(records, expected):
    assert cost(*records) == expected


def test_a_machine_whose_renting_was_never_recorded_counts_from_its_marker():
    assert usage_of([then("gone", 2)], 9 * HOUR).cost(9 * HOUR).dollars == 9


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.permutations(LIFE + LIFE), st.integers(0, 9))
def test_order_and_repeats_do_not_matter_and_a_window_takes_its_part(records, since):
    hourly = [4.5, 4.5, 1, 1, 1, 4.5, 1, 1]
    assert cost(*records, since=since)[2] == sum(hourly[since:])


def test_the_clouds_bill_is_taken_and_is_final_once_it_can_no_longer_lag():
    bills, ended = [Bill("1", 0, 24 * HOUR, 7, for_disks=1)], usage_of([RENTED, then("gone", 2)], 0)
    soon, later = (ended.cost(hour * HOUR, 0, bills) for hour in (3, 30))
    assert [(soon.dollars, soon.estimated), (later.dollars, later.estimated)] == [(9, True), (7, False)]
    assert ended.cost(30 * HOUR).estimated
    assert cost(then("gone", 2), since=1, bills=bills) == (1, 0, 3.5)
    assert cost(then("gone", 9, exact=False), now=9, bills=bills) == (1.5, 0, 7)


@pytest.mark.parametrize(
    ("text", "start"),
    [("7d", 10**6 - 7 * 86400), (" 90M ", 10**6 - 5400), ("1.5 h", 10**6 - 5400), ("99w", 0), ("1970-01-02", 86400)],
)
def test_since_takes_a_span_or_a_date(text, start):
    assert start_of(text, 10**6) == start


@pytest.mark.parametrize("text", ["7", "-1d", "", "7 days ago"])
def test_anything_else_is_refused(text):
    with pytest.raises(SettingsError, match="--since"):
        start_of(text, 10**6)


def test_a_machines_cost_is_shared_out_among_its_days_and_adds_up_with_a_bill_too():
    usage, day = usage_of([RENTED, then("stopped", 30), then("gone", 50)], 99 * HOUR), 24 * HOUR
    by_day = usage.cost_by_day(99 * HOUR, since=20 * HOUR)
    found = {midnight: (it.hours, it.stopped_hours, it.dollars) for midnight, it in by_day.items()}
    assert found == {0: (4, 0, 18), day: (6, 18, 45), 2 * day: (0, 2, 2)}
    billed = usage.cost_by_day(99 * HOUR, bills=[Bill("1", 0, 50 * HOUR, 100)])
    assert [it.dollars for it in billed.values()] == pytest.approx([48, 48, 4])
