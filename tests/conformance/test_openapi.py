"""Our REST v2 requests, the watchdog's among them, and the sandbox's replies, by RunPod's OpenAPI file."""

import json
import os
import time
from pathlib import Path

import pytest
import requests

from gpuladder.core.checks import run_checks
from gpuladder.core.errors import GpuladderError
from gpuladder.core.policy import DAY
from tests.conformance.later_additions import with_later_additions
from tests.conformance.openapi import OpenApi
from tests.conformance.renting import calls_to, eventually

pytestmark = pytest.mark.conformance

PREFIX = "/runpod"


@pytest.fixture(scope="session")
def openapi():
    if not (path := os.environ.get("RUNPOD_OPENAPI")):
        pytest.skip("set RUNPOD_OPENAPI to the path of RunPod's OpenAPI file for REST v2")
    return OpenApi(with_later_additions(json.loads(Path(path).read_bytes())), PREFIX)


def rest_calls(box, caller="user"):
    return [call for call in calls_to(box, "runpod") if call["caller"] == caller and "/v2/" in call["path"]]


def test_a_pods_whole_life_is_valid(openapi, box, renter):
    box.set_scenario({"runpod": {"pods": [{"name": "theirs"}, {"name": "stopped", "status": "EXITED"}]}})
    pod = renter.rent("runpod", runpodApi="rest")
    assert pod.arrive().port
    assert [found.id for found in pod.lane.find(pod.order.token)] == [pod.machine.id]
    pod.stop()
    assert pod.live().status == "stopped"
    pod.rewrite_startup_script()
    pod.resume()
    pod.release()

    calls = rest_calls(box)
    assert openapi.call_faults(calls) == []
    assert [openapi.operation_of(call) for call in calls] == [call["operation"] for call in calls]
    assert {(call["operation"], call["status"]) for call in calls} == {
        *(("listGpuTypes", 200), ("listPods", 200), ("createPod", 201), ("getPod", 200)),
        *(("podAction", 200), ("deletePod", 204), ("getPod", 404), ("getAccount", 200), ("updatePod", 200)),
    }


def test_the_checks_the_paging_and_the_look_at_stock_are_valid(openapi, box, renter):
    unknown = {"operation": "createPod", "answer": {"status": 400, "body": PROBLEM}, "times": 1}
    box.set_scenario({"runpod": {"pageSize": 1, "pods": [{"name": "team-{n}", "copies": 2}], "faults": [unknown]}})
    pod = renter.rent("runpod", runpodApi="rest")
    findings = run_checks(pod.lane.checks([pod.claim.rung], pod.order.settings))
    assert [(finding.refusal, finding.warning) for finding in findings] == [(None, False)] * 2
    calls = [call for call in rest_calls(box) if call["status"] != 400]
    assert {"getGpuType", "getBalance", "podAction"} < {call["operation"] for call in calls}
    assert any("cursor" in call["query"] for call in calls)
    assert openapi.call_faults(calls) == []


def test_offers_volumes_cpu_pods_and_bills_are_valid(openapi, box, renter):
    answer = {"status": 400, "body": PROBLEM, "headers": {"Content-Type": "application/problem+json"}}
    unknown = {"operation": "createPod", "answer": answer, "times": 1}
    box.set_scenario({"runpod": {"pageSize": 1, "volumes": [{"id": "v", "name": "other"}], "faults": [unknown]}})
    lane = renter.lane(renter.order("runpod", runpodApi="rest"))
    volume = lane.volumes().create("cache", 10, None)
    with pytest.raises(GpuladderError):
        renter.rent("runpod", "runpod_cpu3c", gpu="none", runpodApi="rest")
    for rung, config in (
        ("runpod_cpu3c", {"gpu": "none"}),
        ("runpod_cpu3g", {"gpu": "none", "volume": "cache"}),
        ("runpod_l4_secure", {"gpu": "L4:2", "volume": "cache"}),
        ("runpod_l4_community", {"gpu": "L4"}),
    ):
        renter.rent("runpod", rung, runpodApi="rest", **config).release()
    assert len({bill.machine_id for bill in lane.bills(time.time() - DAY)}) == 4
    for _ in range(2):
        lane.volumes().delete(volume)
    calls = rest_calls(box)
    assert openapi.call_faults(calls) == []
    assert [openapi.operation_of(call) for call in calls] == [call["operation"] for call in calls]
    assert {call["operation"] for call in calls if call["status"] < 300} >= {
        *("listCpuTypes", "getCpuType", "listGpuTypes", "listDataCenters", "listPodBilling"),
        *("listNetworkVolumes", "createNetworkVolume", "deleteNetworkVolume"),
    }


@pytest.mark.parametrize("volume", [None, "cache"])
def test_a_clusters_whole_life_is_valid(openapi, box, renter, volume):
    late = {"clusterPodsSeconds": 0.2, "clusterRanksSeconds": 1, "volumes": [{"id": "v", "name": "cache"}]}
    box.set_scenario({"runpod": late})
    cluster = renter.rent("runpod", nodes=2, volume=volume)
    assert [member.rank for member in cluster.arrive().nodes] == [0, 1]
    cluster.lane.delete_leftovers(cluster.order.token)
    url, key = f"{box.env['RUNPOD_API_BASE_URL']}/v2", {"Authorization": f"Bearer {box.env['RUNPOD_API_KEY']}"}
    assert requests.get(f"{url}/clusters/{box.state()['clusters'][0]['id']}", headers=key, timeout=30).ok
    assert requests.delete(f"{url}/pods/{cluster.machine.nodes[0].id}", headers=key, timeout=30).status_code == 409
    cluster.release()
    assert len({bill.machine_id for bill in cluster.lane.bills(time.time() - DAY)}) == 2

    calls = rest_calls(box)
    assert openapi.call_faults(calls) == []
    assert [openapi.operation_of(call) for call in calls] == [call["operation"] for call in calls]
    assert {call["operation"] for call in calls if call["status"] < 300} >= {
        *("createCluster", "listClusters", "getCluster", "listClusterPods", "deleteCluster", "listClusterBilling"),
    }


def test_falling_back_to_the_community_cloud_is_valid(openapi, box, renter):
    box.set_scenario({"runpod": {"stock": ["*/COMMUNITY"]}})
    renter.rent("runpod", runpodApi="rest")
    calls = rest_calls(box)
    creates = [(call["body"]["cloud"], call["status"]) for call in calls if call["operation"] == "createPod"]
    assert creates == [("SECURE", 400), ("COMMUNITY", 201)]
    assert openapi.call_faults(calls) == []


@pytest.mark.parametrize(
    "answer",
    [
        "rest_v2_no_capacity",
        "rest_v2_balance_too_low",
        "spend_limit",
        "bad_key",
        "key_lacks_permission",
        "internal_error",
    ],
)
def test_the_sandboxs_refusals_are_valid(openapi, box, renter, answer):
    box.set_scenario({"runpod": {"faults": [{"operation": "createPod", "answer": answer}]}})
    with pytest.raises(GpuladderError):
        renter.rent("runpod", runpodApi="rest")
    calls = rest_calls(box)
    assert calls[-1]["status"] >= 400
    assert openapi.call_faults(calls) == []


@pytest.mark.parametrize(("guard", "action"), [(None, "terminate"), ("false", "stop")])
def test_the_watchdog_speaks_valid_rest_once_graphql_has_retired(openapi, box, renter, guard, action):
    box.set_scenario({"runpod": {"graphqlRetired": True}})
    renter.rent("runpod", runpodApi="rest", ttlDays=1 / DAY, graceMinutes=0, guard=guard)
    eventually(lambda: any(call["operation"] == "podAction" for call in rest_calls(box, "pod")))
    calls = rest_calls(box, "pod")
    assert [(call["operation"], call["body"]) for call in calls] == [
        ("getPod", None),
        ("podAction", {"action": action}),
    ]
    assert all(call["status"] < 300 for call in calls)
    assert openapi.call_faults(calls) == []


def test_the_sandboxs_other_routes_are_runpods_too(openapi, box, renter):
    pod = f"pods/{renter.rent('runpod', runpodApi='rest').arrive().id}"
    headers = {"Authorization": f"Bearer {box.env['RUNPOD_API_KEY']}"}
    for method, path, body, status in [
        ("GET", "catalog/gpus?include=AVAILABILITY&product=POD&count=2", None, 200),
        ("GET", "catalog/gpus/NVIDIA L4", None, 200),
        ("PATCH", pod, {"name": "renamed"}, 200),
        ("POST", f"{pod}/action", {"action": "start"}, 409),
        ("POST", f"{pod}/action", {"action": "restart"}, 200),
    ]:
        url = f"{box.env['RUNPOD_API_BASE_URL']}/v2/{path}"
        assert requests.request(method, url, json=body, headers=headers, timeout=30).status_code == status
    assert openapi.call_faults(rest_calls(box)) == []


BODY = {"name": "pod", "image": "image", "gpu": {"id": "NVIDIA L4"}}
PROBLEM = {"title": "Bad Request", "status": 400, "detail": "no"}
CREATE = {
    "method": "POST",
    "path": f"{PREFIX}/v2/pods",
    "query": {},
    "body": BODY,
    "status": 400,
    "media": "application/problem+json",
    "reply": PROBLEM,
}
BAD_BODIES = [
    (BODY | {"cloud": "ALL"}, "'ALL' is not one of"),
    (BODY | {"dockerArgs": "x"}, "'dockerArgs' was unexpected"),
    (BODY | {"ports": "22/tcp"}, "body.ports"),
    (BODY | {"gpu": {"id": "NVIDIA L4", "minCudaVersion": "12"}}, "body.gpu.minCudaVersion"),
    (BODY | {"mounts": {"persistent": {"size": 5, "path": "/workspace"}}}, "less than the minimum"),
    ({"name": "pod"}, "'image' is a required property"),
]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        *(({"body": body}, words) for body, words in BAD_BODIES),
        ({"method": "PUT"}, "no such operation"),
        ({"path": f"{PREFIX}/v2/pods/1/stop"}, "no such operation"),
        ({"query": {"cloud": "SECURE"}}, "cloud: unknown parameter"),
        ({"method": "GET", "body": None, "query": {"includeClusterPods": "yes"}}, "not of type 'boolean'"),
        ({"method": "GET"}, "takes none"),
        ({"status": 200}, "never answers 200"),
        ({"media": "application/json"}, "is not application/json"),
        ({"reply": {"title": "Bad Request", "status": 400}}, "'detail' is a required property"),
        ({"reply": PROBLEM | {"code": "SUPPLY"}}, "'code' was unexpected"),
    ],
)
def test_the_validator_refuses(openapi, change, words):
    assert openapi.call_faults([CREATE]) == []
    assert words in "\n".join(openapi.call_faults([CREATE | change]))


def test_the_validator_refuses_a_made_up_field_deep_in_a_reply(openapi, box, renter):
    renter.rent("runpod", runpodApi="rest").arrive()
    call = [call for call in rest_calls(box) if call["operation"] == "listPods"][-1]
    assert openapi.call_faults([call]) == []
    call["reply"]["pods"][0]["gpu"]["vram"] = 80
    assert "'vram' was unexpected" in "\n".join(openapi.call_faults([call]))


def test_the_sandbox_refuses_what_the_file_refuses(openapi, box, renter):
    url, headers = f"{box.env['RUNPOD_API_BASE_URL']}/v2/pods", {"Authorization": f"Bearer {box.env['RUNPOD_API_KEY']}"}
    statuses = [requests.post(url, json=body, headers=headers, timeout=30).status_code for body, _ in BAD_BODIES]
    assert statuses == [422] * len(BAD_BODIES)
    assert openapi.call_faults([call | {"body": BODY} for call in rest_calls(box)]) == []
