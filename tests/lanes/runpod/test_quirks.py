"""Where RunPod is more awkward than its main road: images, quotas, paging, and pods that break."""

import base64
import gzip
from itertools import pairwise

import pytest
import requests

from gpuladder.core import power
from gpuladder.core.burn import Cap
from gpuladder.core.errors import CouldNotAskError, MachineError, NoComputeAvailableError
from gpuladder.core.records import Terms, WatchdogStart
from gpuladder.lanes.runpod.pod_request import WATCHDOG_VARIABLE
from tests.support.fakes import DAY, TOKEN
from tests.support.sshd import wait_until

CAP = Cap(dollars=120, scope="managed")
BOTH_APIS = pytest.mark.parametrize("api", ["graphql", "rest"])


def running_pod(cloud, scenario=None, **config):
    cloud.scenario("runpod", badHosts=0, **scenario or {})
    return cloud.up(lanes="runpod", bootMinutes=120, **config)


@BOTH_APIS
def test_an_images_entrypoint_does_not_swallow_the_watchdog(cloud, api):
    running_pod(cloud, {"imageEntrypoint": ["start.sh"]}, runpodApi=api)
    wait_until(lambda: any(call["caller"] == "pod" for call in cloud.box.state()["calls"]), lambda: "no watchdog", 10)


@pytest.mark.parametrize("retired", [False, True], ids=["graphql", "rest"])
def test_a_pod_that_may_not_delete_itself_stops_itself(cloud, retired):
    refusal = {"answer": "key_lacks_permission", "caller": "pod"}
    # Over REST both are one operation, and the first call is the delete.
    fault = {"operation": "podAction", "times": 1} if retired else {"operation": "podTerminate"}
    cloud.scenario("runpod", fault | refusal, badHosts=0, graphqlRetired=retired)
    cloud.rent("runpod", ttlDays=1 / DAY, graceMinutes=0)
    wait_until(lambda: [pod["status"] for pod in cloud.machines()] == ["stopped"], lambda: str(cloud.machines()), 15)


@BOTH_APIS
def test_a_long_boot_takes_a_small_part_of_the_request_quota(cloud, api):
    cloud.caller.clock.pace = 0
    with pytest.raises(NoComputeAvailableError):
        cloud.up(runpodApi=api, lanes="runpod", bootMinutes=10)
    # Two pods of ten minutes each, against a quota of 60 a minute.
    assert len(cloud.calls("pod", "getPod")) / 20 < 15


def test_reads_of_a_pod_spread_out_as_the_quota_runs_low(cloud):
    pod, times = cloud.rent("runpod", runpodApi="rest"), []
    cloud.scenario("runpod", quotaPerMinute=34)
    lane = cloud.lane("runpod", runpodApi="rest")
    for _ in range(25):
        lane.describe(pod)
        times.append(cloud.caller.clock.now())
    pauses = [later - earlier for earlier, later in pairwise(times)]
    assert pauses[0] == 0
    # Asked as fast as it will go, it cannot use up a minute's quota within the minute.
    assert sum(pauses) > 60


@pytest.mark.parametrize("field", ["gpuTypeId", "createdAt", "lastStartedAt"])
def test_a_field_that_graphql_does_not_document_can_go_without_stranding_a_pod(cloud, field):
    cloud.scenario("runpod", graphqlLacks=[field])
    pod = cloud.rent("runpod")
    assert cloud.lane("runpod").describe(pod).gpu_type == "H100"
    assert (len(cloud.machines()), sum("using REST v2" in line for line in cloud.caller.lines)) == (1, 1)


def test_every_page_of_pods_is_read(cloud):
    cloud.scenario("runpod", pageSize=3, pods=[{"name": "team-{n}", "copies": 7}])
    pod, lane = cloud.rent("runpod", runpodApi="rest"), cloud.lane("runpod", runpodApi="rest")
    assert ([found.id for found in lane.find(TOKEN)], len(lane.find(None))) == ([pod.id], 8)


def test_a_next_page_that_cannot_be_reached_is_not_the_end_of_the_list(cloud):
    body = {"pods": [], "pagination": {"hasNextPage": True, "nextCursor": None}}
    cloud.scenario("runpod", {"operation": "listPods", "answer": {"status": 200, "body": body}})
    with pytest.raises(CouldNotAskError):
        cloud.lane("runpod", runpodApi="rest").find(TOKEN)


def test_a_community_pod_without_a_public_address_is_given_up_long_before_the_boot_limit(cloud):
    began = cloud.caller.clock.now()
    with pytest.raises(NoComputeAvailableError, match="no public IP"):
        running_pod(cloud, {"stock": ["*/COMMUNITY"], "communityPublicIp": False}, runpodApi="rest")
    assert cloud.machines() == []
    assert cloud.caller.clock.now() - began < 600


@BOTH_APIS
def test_a_pod_in_error_bills_and_is_never_called_stopped(cloud, api):
    claim, lane = running_pod(cloud, runpodApi=api), cloud.lane("runpod", runpodApi=api)
    requests.post(f"{cloud.box.url}/machines/{claim.machine.id}/fail", timeout=30).raise_for_status()
    live = lane.describe(claim.machine)
    assert (live.status, live.active, live.cost_per_hour) == ("failed", True, 4.39)
    if api == "rest":
        with pytest.raises(MachineError, match="still bills"):
            power.stop(lane, claim, cloud.caller)
    assert power.resume(lane, claim, CAP, cloud.caller).status in ("starting", "running")


def test_a_key_that_may_not_read_the_account_still_rents(cloud):
    cloud.scenario("runpod", scopes=["pods:read", "pods:write", "catalog:read"])
    assert "user" not in cloud.lane("runpod", runpodApi="rest").verify_account()
    cloud.rent("runpod", runpodApi="rest")
    assert len(cloud.machines()) == 1


@pytest.mark.parametrize("api", ["graphql", "rest"])
def test_a_stopped_pod_is_given_new_terms_and_keeps_its_other_variables(cloud, api):
    cloud.scenario("runpod", badHosts=0)
    claim, lane = cloud.up(lanes="runpod", runpodApi=api), cloud.lane("runpod", runpodApi=api)
    stopped = power.stop(lane, claim, cloud.caller)
    before = cloud.machines()[0]["marker"]
    terms = Terms(expires=4_000_000_000, grace_seconds=7)
    lane.rewrite_startup_script(stopped, claim, WatchdogStart(terms, "", terms.expires, 1))
    after = cloud.machines()[0]["marker"]
    assert "1 4000000000 7 0 - end" in gzip.decompress(base64.b64decode(after[WATCHDOG_VARIABLE])).decode()
    assert after | {WATCHDOG_VARIABLE: ""} == before | {WATCHDOG_VARIABLE: ""}
    assert lane.describe(stopped).status == "stopped"
