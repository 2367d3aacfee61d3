"""Stops, starts and bids: nothing is left to bill later, and a stopped disk is not relied on."""

import time

import pytest

from gpuladder.core import power
from gpuladder.core.burn import Cap
from gpuladder.core.errors import CouldNotAskError, MachineError, NoComputeAvailableError, SettingsError
from gpuladder.core.expiry import check_ceiling, rfc3339
from gpuladder.core.ownership import release
from gpuladder.core.records import Terms
from gpuladder.core.still_billing import still_bills
from gpuladder.lanes.vast.api import Api
from gpuladder.lanes.vast.lane import VastLane
from gpuladder.lanes.vast.replies import Charge, Instance
from tests.support.vast import host

CAP = Cap(dollars=120, scope="managed")


def test_a_start_that_is_only_queued_is_cancelled(vast):
    claim, lane = vast.claim(), vast.lane()
    power.stop(lane, claim, vast.caller)
    label = vast.machine()["name"]
    vast.scenario(stock=[])
    with pytest.raises(NoComputeAvailableError, match="somebody else has its GPUs"):
        power.resume(lane, claim, CAP, vast.caller)
    vast.scenario()
    assert [vast.machine()[key] for key in ("status", "startsUnasked", "name")] == ["stopped", False, label]
    assert power.resume(lane, claim, CAP, vast.caller).started > claim.machine.started


def test_a_start_that_cannot_be_cancelled_is_reported(vast, monkeypatch):
    claim, lane = vast.claim(), vast.lane()
    stopped = power.stop(lane, claim, vast.caller)

    def lose_the_connection(*_):
        vast.scenario({"operation": "setState", "answer": "drop"})
        raise CouldNotAskError("lost")

    monkeypatch.setattr(VastLane, "_start", lose_the_connection)
    with pytest.raises(MachineError, match="may start and bill later"):
        lane.resume(stopped, claim, CAP)


@pytest.mark.parametrize("who", ["stop", "a run"])
def test_an_outbid_instance_that_is_given_up_does_not_resume_unasked(vast, who):
    vast.scenario(hosts=[host(1)])
    claim, lane = vast.claim(spot=True), vast.lane()
    vast.behind_our_back("preempt")
    live = lane.describe(claim.machine)
    assert (live.status, "unasked" in live.waiting, vast.machine()["startsUnasked"]) == ("stopped", True, True)
    assert lane.why_stopped(live) == "taken"
    power.stop(lane, claim, vast.caller) if who == "stop" else lane.give_up(live)
    assert lane.why_stopped(lane.describe(live)) == ("user" if who == "stop" else "preempted")
    assert not vast.machine()["startsUnasked"]


def test_a_bid_that_has_stopped_with_its_gpus_free_was_not_outbid(vast):
    claim, lane = vast.claim(spot=True), vast.lane()
    vast.behind_our_back("stop")
    assert lane.why_stopped(lane.describe(claim.machine)) is None


def test_a_stopped_instance_whose_starts_go_unreported_has_no_known_start_and_no_last_words(vast):
    claim, lane = vast.claim(), vast.lane()
    stopped = power.stop(lane, claim, vast.caller)
    assert (stopped.started, lane.last_words(stopped).has_work) == (0, None)


def test_offline_is_not_gone_and_a_container_that_has_died_can_be_restarted(vast):
    claim, lane = vast.claim(), vast.lane()
    vast.behind_our_back("fail")
    assert lane.describe(claim.machine).status == "failed"
    assert power.resume(lane, claim, CAP, vast.caller).status == "starting"
    vast.scenario(offline=["*"])
    live = lane.describe(claim.machine)
    assert (live.status, live.waiting) == ("running", "on a host that is offline")


def test_the_offers_end_limits_an_extension_and_is_named_with_a_stopped_disk(vast):
    vast.scenario(hosts=[host(1, endsInSeconds=8 * 86400)])
    claim, lane, now = vast.claim(), vast.lane(), int(time.time())
    stopped = power.stop(lane, claim, vast.caller)
    check_ceiling(claim, stopped, Terms(expires=now + 7 * 86400, grace_seconds=600), now)
    with pytest.raises(SettingsError, match=r"host's offer ends .* at most 7\.99"):
        check_ceiling(claim, stopped, Terms(expires=now + 8 * 86400, grace_seconds=600), now)
    assert all(words in still_bills(claim, stopped) for words in ("no safe archive", rfc3339(stopped.host_ends)))
    vast.caller.clock.time += 9 * 86400
    lane._clock_offset = 0
    with pytest.raises(MachineError, match="offer ended"):
        lane.resume(stopped, claim, CAP)


def test_bills_are_vasts_own_and_a_key_that_may_not_read_them_has_none(vast):
    made = vast.create()
    assert [bill.machine_id for bill in vast.lane().bills(time.time() - 60)] == [made.id]
    vast.scenario({"operation": "charges", "answer": "no_permission"})
    assert vast.lane().bills(0) == []
    items = [{"type": kind, "amount": amount} for kind, amount in (("gpu", 8), ("disk", 1.5), ("bwd", 0.5))]
    bill = Charge(source="instance-5", start=0, end=200, amount=10, items=items).bill(100)
    assert (bill.machine_id, bill.start, bill.dollars, bill.for_disks) == ("5", 100, 10, 2)


def test_an_instance_that_was_renamed_in_the_console_can_still_be_ended(vast):
    claim, lane = vast.claim(), vast.lane()
    Api(0.002, vast.caller).change(claim.machine.id, label="my training box")
    assert power.stop(lane, claim, vast.caller).started == 0
    release(lane, claim.machine, claim.marker.token, vast.caller)
    assert vast.machines() == []


@pytest.mark.parametrize(
    ("ports", "port"), [({"22/tcp": [{"HostPort": "20"}]}, 20), ([], None), ({"22/tcp": [{"HostPort": ""}]}, None)]
)
def test_ports_in_any_shape(ports, port):
    read = Instance(id=1, ports=ports, actual_status="running")
    assert Instance.model_validate_json(read.model_dump_json()).machine(0).port == port


def test_whoever_wants_to_log_in_is_told_once_that_the_host_is_offline(vast):
    claim, lane = vast.claim(), vast.lane()
    vast.scenario(offline=["*"])
    assert [lane.address(lane.describe(claim.machine), claim) for _ in range(2)] == [None, None]
    assert len([line for line in vast.caller.lines if f"the host of {claim.name} is offline" in line]) == 1


def test_a_start_on_an_offline_host_is_not_blamed_on_another_renter(vast):
    claim, lane = vast.claim(), vast.lane()
    power.stop(lane, claim, vast.caller)
    vast.scenario(offline=["*"])
    with pytest.raises(NoComputeAvailableError, match="its host is offline"):
        power.resume(lane, claim, CAP, vast.caller)


@pytest.mark.parametrize(("credit", "warnings"), [(0, 1), (50, 0)])
def test_an_empty_account_is_named_once_when_an_instance_has_stopped_unasked(vast, credit, warnings):
    claim, lane = vast.claim(), vast.lane()
    vast.behind_our_back("stop")
    vast.scenario(credit=credit)
    assert [lane.why_stopped(lane.describe(claim.machine)) for _ in range(2)] == [None, None]
    assert len([line for line in vast.caller.lines if "has no credit" in line]) == warnings
