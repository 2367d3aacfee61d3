"""RunPod's own timer ends a pod that cannot end itself, and never one that should still run."""

import time

import pytest
import requests

from gpuladder.core import power
from gpuladder.core.burn import Cap
from gpuladder.core.errors import CloudError
from gpuladder.core.records import Terms
from tests.support.fakes import DAY
from tests.support.sshd import wait_until

CAP = Cap(dollars=120, scope="managed")
BOTH_APIS = pytest.mark.parametrize("api", ["graphql", "rest"])
REFUSED = [{"operation": call, "answer": "key_lacks_permission", "caller": "pod"} for call in ("getPod", "podAction")]
UNKNOWN_FIELD = {"status": 422, "body": {"detail": "validation failed", "errors": ["body.stopAt: unexpected"]}}
# The default grace and guard, and the time to save a run.
AFTER_EXPIRY = (10 + 10 + 20) * 60


def pod(cloud):
    (only,) = cloud.machines()
    return only


def extend(cloud, machine, days, ceiling_days=7, **config):
    claimed = machine.marker.claimed
    terms = Terms(expires=claimed + days * DAY, grace_seconds=600)
    return cloud.lane("runpod", **config).set_stop_time(machine, terms, claimed + ceiling_days * DAY)


@pytest.mark.slow
def test_a_pod_whose_own_key_is_refused_after_retirement_is_stopped_by_runpod(cloud, monkeypatch):
    monkeypatch.setattr("gpuladder.lanes.runpod.stop_time.SAVING_SECONDS", 5)
    cloud.scenario("runpod", *REFUSED, badHosts=0, graphqlRetired=True)
    cloud.rent("runpod", ttlDays=1 / DAY, graceMinutes=0, guardMinutes=1 / 60)
    wait_until(lambda: pod(cloud)["status"] == "stopped", lambda: str(pod(cloud)), 60)
    assert time.time() >= pod(cloud)["stopAt"]
    assert {call["status"] for call in cloud.box.state()["calls"] if call["caller"] == "pod"} == {403, 410}


@pytest.mark.slow
def test_a_pod_that_was_rented_after_retirement_deletes_itself_at_its_expiry(cloud):
    cloud.scenario("runpod", badHosts=0, graphqlRetired=True)
    cloud.rent("runpod", ttlDays=3 / DAY, graceMinutes=0.05)
    wait_until(lambda: not cloud.machines(), lambda: str(cloud.machines()), 60)


@pytest.mark.parametrize("status", [404, 429, 503])
def test_a_pod_ends_itself_over_rest_however_graphql_fails(cloud, status):
    cloud.scenario("runpod", {"operation": "podStop", "answer": {"status": status}, "caller": "pod"}, badHosts=0)
    cloud.rent("runpod", idleMinutes=1 / 60)
    wait_until(lambda: pod(cloud)["status"] == "stopped", lambda: str(pod(cloud)), 60)


@BOTH_APIS
def test_it_follows_the_expiry_both_ways_and_never_restarts_the_pod(cloud, api):
    machine = cloud.rent("runpod", runpodApi=api)
    lane = cloud.lane("runpod", runpodApi=api)
    started = lane.describe(machine).started
    if api == "rest":
        assert pod(cloud)["stopAt"] == machine.marker.expires + AFTER_EXPIRY
    for days in (5, 1):
        told = extend(cloud, machine, days, runpodApi=api)
        assert told == pod(cloud)["stopAt"] == machine.marker.claimed + days * DAY + AFTER_EXPIRY
    assert [list(call["body"]) for call in cloud.calls("updatePod")] == [["stopAt"]] * 2
    assert lane.describe(machine).started == started


@pytest.mark.parametrize(("volume", "days"), [({}, 9), ({"volume": "cache"}, 3)])
def test_a_cpu_pod_that_a_stop_would_erase_runs_until_max_ttl_days(cloud, volume, days):
    cloud.scenario("runpod", volumes=[{"id": "v", "name": "cache"}])
    machine = cloud.rent("runpod", "runpod_cpu3c", gpu="none", maxTtlDays=9, **volume)
    assert pod(cloud)["stopAt"] == machine.marker.claimed + days * DAY + AFTER_EXPIRY
    assert extend(cloud, machine, 3, ceiling_days=9) == machine.marker.claimed + days * DAY + AFTER_EXPIRY
    assert (
        extend(cloud, machine, 12, ceiling_days=9) == machine.marker.claimed + (13 - len(volume)) * DAY + AFTER_EXPIRY
    )


@pytest.mark.parametrize("with_gpus", [True, False])
def test_a_pod_that_the_timer_stopped_can_be_started_and_has_a_timer_again(cloud, with_gpus):
    cloud.scenario("runpod", badHosts=0)
    claim, lane = cloud.up(lanes="runpod", bootMinutes=120), cloud.lane("runpod")
    soon = time.strftime("%FT%TZ", time.gmtime(time.time() + 3))
    url = f"{cloud.box.env['RUNPOD_API_BASE_URL']}/v2/pods/{claim.machine.id}"
    key = {"Authorization": f"Bearer {cloud.box.env['RUNPOD_API_KEY']}"}
    requests.patch(url, json={"stopAt": soon}, headers=key, timeout=30).raise_for_status()
    wait_until(lambda: pod(cloud)["status"] == "stopped", lambda: str(pod(cloud)), 30)
    if with_gpus:
        power.resume(lane, claim, CAP, cloud.caller)
    else:
        power.start_without_gpus(lane, claim, cloud.caller)
    assert pod(cloud)["status"] == "running"
    assert pod(cloud)["stopAt"] > claim.marker.expires


@pytest.mark.parametrize(
    "fault",
    [
        {"operation": "updatePod", "answer": UNKNOWN_FIELD},
        {"operation": "updatePod", "answer": "key_lacks_permission"},
        {"operation": "*Pod", "answer": "gateway_error"},
    ],
    ids=["refused", "forbidden", "down"],
)
def test_an_extension_fails_if_the_earlier_time_may_still_hold(cloud, fault):
    machine = cloud.rent("runpod", runpodApi="rest")
    cloud.scenario("runpod", fault)
    with pytest.raises(CloudError):
        extend(cloud, machine, 5)
    extend(cloud, machine, 3)


def test_where_runpod_takes_no_stop_time_pods_are_still_rented_and_extended(cloud):
    refusal = {"answer": UNKNOWN_FIELD}
    cloud.scenario("runpod", {"operation": "createPod", "times": 1} | refusal, {"operation": "updatePod"} | refusal)
    machine = cloud.rent("runpod", runpodApi="rest")
    assert (extend(cloud, machine, 5), pod(cloud)["stopAt"]) == (None, None)
    assert any("set no stop time" in line for line in cloud.caller.lines)
