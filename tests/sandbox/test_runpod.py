import urllib.error
import urllib.request
from pathlib import Path

import pytest
import requests

from sandbox.credentials import OTHER_RUNPOD_KEY, ROTATED_RUNPOD_KEY
from tests.sandbox.clients import H100, eventually

MYSELF = "{ myself { id pods { id costPerHr } } }"
CREATE = {"name": "pod", "image": "runpod/pytorch", "gpu": {"id": H100}}


def message(response):
    return response.json()["errors"][0]["message"]


@pytest.mark.parametrize(
    "query",
    [
        'mutation { podFindAndDeployOnDemand(input: {cloudType: "ALL"}) { id } }',
        "mutation { podFindAndDeployOnDemand(input: {interruptible: true}) { id } }",
        'mutation { podFindAndDeployOnDemand(input: {terminateAfter: "24h"}) { id } }',
        'mutation { podTerminate(input: {podId: "x"}) { id } }',
        "{ __schema { types { name } } }",
    ],
)
def test_an_invalid_query_is_a_400(client, query):
    response = client.graphql(query)
    assert response.status_code == 400
    assert response.json()["errors"][0]["extensions"]["code"] == "GRAPHQL_VALIDATION_FAILED"


@pytest.mark.parametrize("changes", [{"objectMounts": None}, {"terminateAfter": "24h"}, {"gpuCount": "1"}])
def test_an_invalid_variable_is_a_400(client, changes):
    assert client.deploy(**changes).status_code == 400
    assert client.machines() == []


def test_a_mistyped_gpu_looks_like_no_capacity(client):
    mistyped = client.deploy(gpuTypeId="NVIDIA H100")
    client.box.set_scenario({"runpod": {"stock": ["NVIDIA L4"]}})
    assert mistyped.json() == client.deploy().json()
    assert mistyped.json()["errors"][0]["extensions"] == {"code": "SUPPLY_CONSTRAINT"}


def test_keys_decide_whose_pods_are_seen(client):
    id = client.rent()
    assert client.graphql(MYSELF, ROTATED_RUNPOD_KEY).json() == client.graphql(MYSELF).json()
    assert client.graphql(MYSELF, OTHER_RUNPOD_KEY).json()["data"]["myself"]["pods"] == []
    assert client.rest("DELETE", f"pods/{id}", key=OTHER_RUNPOD_KEY).status_code == 404
    assert client.graphql(MYSELF, "wrong").status_code == 401
    anonymous = requests.post(f"{client.box.env['RUNPOD_API_BASE_URL']}/graphql", json={"query": MYSELF})
    assert anonymous.json() == {"data": {"myself": None}}


def test_urllibs_own_user_agent_is_blocked(box):
    with pytest.raises(urllib.error.HTTPError) as caught:
        urllib.request.urlopen(f"{box.env['RUNPOD_API_BASE_URL']}/v2/pods")
    assert (caught.value.code, caught.value.read()) == (403, b"error code: 1010")


def test_a_pods_key_reaches_only_that_pod_and_ordinary_faults_pass_it_by(client):
    other = client.rent()
    id, _ = client.ready_pod(dockerArgs="sh -c 'echo $RUNPOD_API_KEY > key; exec start.sh'")
    key = Path(client.machine(id)["home"], "key").read_text().strip()
    client.box.set_scenario({"runpod": {"faults": [{"operation": "*", "answer": "gateway_error"}]}})
    assert message(client.graphql(MYSELF, key)) == "Unauthorized"
    assert client.rest("DELETE", f"pods/{other}", key=key).status_code == 403
    assert client.rest("GET", f"pods/{id}", key=key).ok
    terminated = client.graphql(f'mutation {{ podTerminate(input: {{podId: "{id}"}}) }}', key)
    assert terminated.json() == {"data": {"podTerminate": None}}
    assert [machine["id"] for machine in client.machines()] == [other]
    assert client.box.state()["calls"][-1]["caller"] == "pod"


def test_stop_and_resume_keep_the_volume_and_change_the_rest(client):
    id, old_port = client.ready_pod()
    client.ssh(old_port, "touch lost workspace/kept")
    started = client.pod(id)["lastStartedAt"]
    old_key = client.run("ssh-keyscan", "-ted25519", "-p", old_port, "127.0.0.1").stdout.split()[-1]
    resume = f'mutation {{ podResume(input: {{podId: "{id}", gpuCount: 1}}) {{ id }} }}'
    client.graphql(f'mutation {{ podStop(input: {{podId: "{id}"}}) {{ id }} }}')
    assert (client.pod(id)["desiredStatus"], client.pod(id)["runtime"]) == ("EXITED", None)

    client.box.set_scenario({"runpod": {"stock": []}})
    assert "not enough free GPUs" in message(client.graphql(resume))
    client.box.set_scenario({})
    client.graphql(resume)
    eventually(lambda: client.machine(id)["sshSince"])
    assert [client.listed_port(id), client.listed_port(id)] == [old_port, old_port]
    port = client.listed_port(id)
    assert port != old_port
    assert client.pod(id)["lastStartedAt"] != started
    assert client.ssh(port, "ls . workspace/").stdout.split() == [".:", "workspace", "workspace/:", "kept"]
    assert client.run("ssh-keyscan", "-ted25519", "-p", port, "127.0.0.1").stdout.split()[-1] != old_key


def test_a_bad_host_runs_without_a_runtime_and_the_next_is_good(client):
    client.box.set_scenario({"runpod": {"badHosts": 1}})
    bad = client.rent()
    client.ready_pod()
    assert (client.pod(bad)["desiredStatus"], client.pod(bad)["runtime"]) == ("RUNNING", None)


def test_a_port_can_be_listed_before_sshd_answers(client):
    client.box.set_scenario({"runpod": {"sshDelaySeconds": 600}})
    assert "refused" in client.ssh(client.listed_port(client.rent()), "true").stderr


def test_a_new_pod_can_be_unlisted_and_a_deleted_one_can_linger(client):
    client.box.set_scenario({"runpod": {"listDelaySeconds": 600}})
    hidden = client.rent()
    assert client.pod(hidden) is None
    assert client.rest("GET", "pods").json()["pods"] == []
    client.box.set_scenario({"runpod": {"deleteSeconds": 600}})
    id = client.rent()
    assert client.rest("DELETE", f"pods/{id}").status_code == 204
    assert client.pod(id)["id"] == id


def test_rest_serves_the_same_pods_and_refuses_invalid_actions(client):
    created = client.rest("POST", "pods", CREATE | {"ports": ["22/tcp"], "env": {"PUBLIC_KEY": client.public_key}})
    assert (created.status_code, created.json()["status"]) == (201, "PROVISIONING")
    id = created.json()["id"]
    assert client.listed_port(id) == client.rest("GET", f"pods/{id}").json()["ssh"]["direct"]["port"]
    assert client.rest("POST", f"pods/{id}/action", {"action": "start"}).status_code == 409
    stopped = client.rest("POST", f"pods/{id}/action", {"action": "stop"}).json()
    assert (stopped["status"], stopped["cost"], stopped["ssh"]["direct"]) == ("EXITED", 0, None)
    assert client.rest("POST", f"pods/{id}/action", {"action": "terminate"}).status_code == 204
    assert client.pod(id) is None


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"cloud": "ALL"}, 422),
        ({"gpuCount": 1}, 422),
        ({"ports": "22/tcp"}, 422),
        ({"disk": None}, 422),
        ({"gpu": {"id": "H100"}}, 400),
        ({"gpu": {"id": H100, "minCudaVersion": "12.8", "allowedCudaVersions": ["12.8"]}}, 400),
    ],
)
def test_rest_tells_a_bad_shape_from_a_broken_rule(client, changes, status):
    response = client.rest("POST", "pods", CREATE | changes)
    assert response.status_code == response.json()["status"] == status


def test_both_catalogs_give_the_same_prices(client):
    graphql = client.graphql("{ gpuTypes { id securePrice } }").json()["data"]["gpuTypes"]
    rest = client.rest("GET", "catalog/gpus").json()["gpus"]
    assert {gpu["id"]: gpu["securePrice"] for gpu in graphql} == {gpu["id"]: gpu["price"]["secure"] for gpu in rest}
    assert client.rest("GET", "catalog/gpus?include=AVAILABILITY").status_code == 400


def test_seeded_pods_are_listed_and_are_seeded_once(client):
    scenario = {"runpod": {"pods": [{"name": "team-{n}", "copies": 1000, "costPerHr": 34, "gpuCount": 8}]}}
    client.box.set_scenario(scenario)
    client.box.set_scenario(scenario)
    assert sum(pod["costPerHr"] for pod in client.graphql(MYSELF).json()["data"]["myself"]["pods"]) == 34_000
    assert client.machine("team-1000")["seeded"]
