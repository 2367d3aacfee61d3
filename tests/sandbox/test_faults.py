import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from sandbox.situations import situations
from tests.sandbox.clients import eventually

CREATE = "podFindAndDeployOnDemand"


def set_fault(client, lane, **fault):
    client.box.set_scenario({lane: {"faults": [fault]}})


@pytest.mark.parametrize("applied", [True, False])
def test_applied_decides_whether_a_failed_create_leaves_a_pod(client, applied):
    set_fault(client, "runpod", operation=CREATE, answer="gateway_error", applied=applied)
    assert client.deploy().status_code == 502
    assert len(client.machines()) == applied


def test_skip_and_times_pick_the_calls(client):
    set_fault(client, "runpod", operation="listPods", answer="rate_limited", skip=1, times=2)
    replies = [client.rest("GET", "pods") for _ in range(4)]
    assert [reply.status_code for reply in replies] == [200, 429, 429, 200]
    assert replies[1].headers["Retry-After"] == "1"


def test_a_reply_can_be_dropped_or_cut_short(client):
    set_fault(client, "gcp", operation="*", answer="drop")
    with pytest.raises(requests.ConnectionError):
        client.insert()
    set_fault(client, "gcp", operation="*", answer="malformed", applied=True)
    with pytest.raises(requests.JSONDecodeError):
        client.insert().json()
    assert [call["status"] for call in client.box.state()["calls"]] == [None, 200]
    assert len(client.machines()) == 1


def test_a_held_call_is_listed_at_once_and_a_new_scenario_releases_it(client):
    set_fault(client, "runpod", operation=CREATE, delaySeconds=600, applied=True)
    with ThreadPoolExecutor() as pool:
        renting = pool.submit(client.rent)
        [machine] = eventually(client.machines)
        [call] = client.box.state()["calls"]
        client.box.set_scenario({})
    assert (call["operation"], call["finished"]) == (CREATE, None)
    assert renting.result() == machine["id"]


@pytest.mark.parametrize(
    "runpod", [{"graphqlRetired": True}, {"faults": [{"operation": "*", "answer": "graphql_retired"}]}]
)
def test_retirement_leaves_rest_working(client, runpod):
    client.box.set_scenario({"runpod": runpod})
    assert client.deploy().status_code == 410
    assert client.rest("GET", "pods").status_code == 200


def test_every_runpod_situation_can_be_answered_on_both_apis(client):
    for name, recorded in situations("runpod").items():
        set_fault(client, "runpod", operation="myself", answer=name)
        reply = client.graphql("{ me: myself { id } }")
        assert reply.status_code == recorded.status
        if recorded.status == 200:
            assert reply.json()["data"] == {"me": None}
        set_fault(client, "runpod", operation="listPods", answer=name)
        assert "pods" not in client.rest("GET", "pods").text[:8]


def test_every_asynchronous_gcp_situation_is_an_operation_to_wait_on(client):
    for name, recorded in situations("gcp").items():
        set_fault(client, "gcp", operation="instances.insert", answer=name)
        reply = client.insert(str(uuid.uuid4()))
        assert reply.status_code == recorded.status
        if recorded.status == 200:
            assert "error" not in reply.json()
            assert client.finish(reply)["error"]["errors"][0]["code"] == recorded.body["error"]["errors"][0]["code"]
    assert client.machines() == []


def test_a_lost_insert_is_found_again_by_its_request_id(client):
    set_fault(client, "gcp", operation="instances.insert", answer="server_error", applied=True, times=1)
    request_id = str(uuid.uuid4())
    assert client.insert(request_id).status_code == 503
    assert client.finish(client.insert(request_id))["targetId"] == client.machine("vm")["id"]


def test_latency_delays_each_call(client):
    client.box.set_scenario({"gcp": {"latencyMs": 100}})
    started = time.monotonic()
    client.compute("GET", "")
    assert time.monotonic() - started >= 0.1
