import time
import uuid
from pathlib import Path

import pytest
import requests

from sandbox.gce import rules
from tests.sandbox.clients import ZONE, eventually

VM = f"zones/{ZONE}/instances/vm"
TERMINATE = {"onHostMaintenance": "TERMINATE"}
HOUR = {"maxRunDuration": {"seconds": "3600"}}
TIMED = TERMINATE | HOUR | {"instanceTerminationAction": "DELETE"}
FLEX = {
    "scheduling": TIMED | {"provisioningModel": "FLEX_START"},
    "reservationAffinity": {"consumeReservationType": "NO_RESERVATION"},
}


def error_of(operation):
    return operation["error"]["errors"][0]


def test_a_stockout_arrives_in_the_operation_and_is_replayed(client):
    client.box.set_scenario({"gcp": {"stock": ["us-central1-c/*"]}})
    request_id = str(uuid.uuid4())
    accepted = client.insert(request_id)
    assert accepted.json()["status"] == "PENDING"
    failed = client.finish(accepted)
    assert (failed["httpErrorStatusCode"], error_of(failed)["code"]) == (503, "ZONE_RESOURCE_POOL_EXHAUSTED")
    client.box.set_scenario({})
    assert client.insert(request_id).json() == failed
    assert client.machines() == []


def test_a_name_is_taken_once_and_a_request_id_must_be_a_uuid(client):
    client.finish(client.insert())
    assert client.insert().status_code == 409
    assert client.insert(str(uuid.UUID(int=0)), name="other").status_code == 400


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"name": "Vm"}, "resource.name"),
        ({"labels": {"owner": "A.B"}}, "Label value"),
        ({"machineType": f"zones/{ZONE}/machineTypes/a9-huge"}, "does not exist in zone"),
        ({"machineType": f"zones/{ZONE}/machineTypes/a3-highgpu-1g"}, "SPOT or FLEX_START only"),
        ({"networkInterfaces": [{"subnetwork": "regions/us-east4/subnetworks/lab"}]}, "not in region"),
        ({"scheduling": {}}, "onHostMaintenance"),
        ({"scheduling": TERMINATE | HOUR}, "needs an instanceTerminationAction"),
        ({"scheduling": TIMED | {"instanceTerminationAction": "STOP"}}, "discardLocalSsd"),
        ({"scheduling": TIMED | {"maxRunDuration": {"seconds": "29"}}}, "30 seconds"),
        ({"scheduling": TIMED | {"requestValidForDuration": {}}}, "scheduling.requestValidForDuration"),
        (FLEX, "params.requestValidForDuration"),
        (FLEX | {"params": {"requestValidForDuration": {"seconds": "30"}}}, "from 90"),
    ],
)
def test_an_insert_that_breaks_a_rule_is_a_400(client, changes, words):
    response = client.insert(**changes)
    assert response.status_code == 400
    assert words in response.json()["error"]["message"]


def test_flex_start_queues_until_there_is_stock(client):
    client.box.set_scenario({"gcp": {"stock": []}})
    accepted = client.insert(**FLEX, params={"requestValidForDuration": {"seconds": "90"}})
    eventually(lambda: client.compute("GET", VM).json()["status"] == "PENDING")
    client.box.set_scenario({})
    assert "error" not in client.finish(accepted)


def test_quota_is_shown_and_enforced(client):
    client.box.set_scenario({"gcp": {"quotas": {"NVIDIA_A100_80GB_GPUS": 1}}})
    assert "error" not in client.finish(client.insert())
    refused = error_of(client.finish(client.insert(name="second")))
    assert refused["message"] == "Quota 'NVIDIA_A100_80GB_GPUS' exceeded.  Limit: 1.0 in region us-central1."
    quotas = client.compute("GET", "regions/us-central1").json()["quotas"]
    assert {"metric": "NVIDIA_A100_80GB_GPUS", "limit": 1, "usage": 1} in quotas
    assert client.compute("GET", "").json()["quotas"][0]["metric"] == "GPUS_ALL_REGIONS"


def test_ssh_answers_only_through_a_rule_for_its_tag_and_our_address(client):
    client.finish(client.insert())
    client.open_firewall(name="other-tag", targetTags=["other"])
    client.open_firewall(name="other-source", sourceRanges=["192.0.2.1/32"])
    assert "refused" in client.vm_ssh("true").stderr
    client.open_firewall()
    assert client.vm_ssh("echo $USER").stdout == "dev\n"
    client.finish(client.compute("DELETE", "global/firewalls/ssh"))
    assert "refused" in client.vm_ssh("true").stderr


def test_each_vm_has_an_address_of_its_own(client):
    client.open_firewall()
    for name in ("vm", "second"):
        client.finish(client.insert(name=name))
    second = client.compute("GET", f"zones/{ZONE}/instances/second").json()
    address = second["networkInterfaces"][0]["accessConfigs"][0]["natIP"]
    assert client.vm_ssh("pwd", to=f"dev@{address}").stdout.strip() == client.machine("second")["home"]


def test_a_vm_that_powers_off_keeps_its_disk_and_host_key_and_reruns_its_script(client):
    client.open_firewall()
    client.finish(client.insert(script='echo "[$HOME]" >> boots', scheduling=TIMED))
    boots = Path(client.machine("vm")["home"], "boots")
    eventually(boots.exists)
    published = client.compute("GET", f"{VM}/getGuestAttributes", queryPath="hostkeys/").json()
    assert "terminationTimestamp" in client.compute("GET", VM).json()["resourceStatus"]["scheduling"]

    client.vm_ssh(f"{boots.parent.parent}/bin/shutdown -h now")
    eventually(lambda: client.machine("vm")["status"] == "stopped")
    stopped = client.compute("GET", VM).json()
    assert (stopped["status"], stopped["resourceStatus"]["scheduling"]) == ("TERMINATED", {})
    assert "natIP" not in stopped["networkInterfaces"][0]["accessConfigs"][0]

    client.finish(client.compute("POST", f"{VM}/start"))
    eventually(lambda: boots.read_text() == "[]\n[]\n")
    scanned = client.run("ssh-keyscan", "-ted25519", "-p", client.box.defaults["gcpSshPort"], "127.0.0.1")
    assert scanned.stdout.split()[-1] == published["queryValue"]["items"][0]["value"]


def test_stopping_a_vm_with_local_ssd_needs_the_parameter(client):
    client.finish(client.insert())
    assert [disk["type"] for disk in client.compute("GET", VM).json()["disks"]] == ["PERSISTENT", "SCRATCH"]
    assert client.compute("POST", f"{VM}/stop").status_code == 400
    client.finish(client.compute("POST", f"{VM}/stop", discardLocalSsd="true"))
    assert client.machine("vm")["status"] == "stopped"
    client.finish(client.compute("DELETE", VM))
    assert client.compute("GET", VM).status_code == 404


def test_the_time_limit_deletes_the_vm(client, monkeypatch):
    # The shortest limit that Compute accepts is 30 seconds.
    monkeypatch.setattr(rules, "_time_limit", lambda plan: 3600)
    started = time.monotonic()
    assert "error" not in client.finish(client.insert(scheduling=TIMED | {"maxRunDuration": {"seconds": "1"}}))
    eventually(lambda: client.machines() == [])
    assert time.monotonic() - started >= 1


def test_lists_filter_by_label_and_come_in_pages(client):
    seeds = [{"name": f"vm-{n}", "labels": {"token": f"t{n}"}} for n in range(3)]
    client.box.set_scenario({"gcp": {"instances": [*seeds, {"name": "plain"}]}})

    def listed(**query):
        reply = client.compute("GET", "aggregated/instances", **query).json()
        found = [vm["name"] for scope in reply["items"].values() for vm in scope.get("instances", [])]
        return found, reply.get("nextPageToken")

    assert listed(filter='labels.token="t1"') == (["vm-1"], None)
    first, token = listed(filter="labels.token:*", maxResults=2)
    assert (first, listed(filter="labels.token:*", pageToken=token)) == (["vm-0", "vm-1"], (["vm-2"], None))
    assert client.compute("GET", "aggregated/instances", filter="labels.token ~ t").status_code == 400
    assert "items" not in client.compute("GET", "zones/us-central1-b/instances").json()


def test_access_needs_our_project_and_a_token_from_the_token_route(box):
    projects = f"{box.env['GOOGLE_COMPUTE_CUSTOM_ENDPOINT']}projects"
    grant = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": "a.b.c"}
    token = requests.post(f"{box.url}/oauth2/token", data=grant).json()["access_token"]
    ours = f"{projects}/{box.env['GOOGLE_PROJECT']}"
    assert requests.get(ours, headers={"Authorization": f"Bearer {token}"}).ok
    assert requests.get(ours, headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert requests.get(f"{projects}/other", headers={"Authorization": f"Bearer {token}"}).status_code == 404
