import json
import time
from pathlib import Path

import pytest
import requests

from sandbox.credentials import OTHER_VAST_KEY, ROTATED_VAST_KEY, VAST_KEY
from tests.sandbox.clients import Client, eventually

# One H100 of a sound host that has eight, and both of one that has two.
OFFER = 90101
WHOLE_HOST = 90402


class Vast(Client):
    def scenario(self, **section):
        self.box.set_scenario({"vast": {"rateScale": 0, **section}})

    def call(self, method, path, body=None, key=VAST_KEY, **query):
        query = {name: value if isinstance(value, str) else json.dumps(value) for name, value in query.items()}
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        url = f"{self.box.env['VAST_URL']}/api/{path}/"
        return requests.request(method, url, json=body, params=query, headers=headers)

    def search(self, **body):
        return self.call("POST", "v0/bundles", body, key=None).json()["offers"]

    def create(self, offer=OFFER, **changes):
        return self.call("PUT", f"v0/asks/{offer}", {"image": "ubuntu", "runtype": "ssh_direc ssh_proxy"} | changes)

    def rent(self, offer=OFFER, **changes):
        return self.create(offer, **changes).json()["new_contract"]

    def get(self, id):
        return self.call("GET", f"v0/instances/{id}").json()["instances"]

    def states(self, id):
        shown = self.get(id)
        return shown["actual_status"], shown["cur_state"], shown["intended_status"]

    def set_state(self, id, state):
        return self.call("PUT", f"v0/instances/{id}", {"state": state})

    def control(self, id, action):
        return requests.post(f"{self.box.url}/machines/{id}/{action}")


@pytest.fixture
def vast(box):
    client = Vast(box)
    client.scenario()
    return client


def refused(response):
    return response.status_code, response.json()["error"]


def test_offers_are_filtered_ordered_priced_and_capped(vast):
    assert len(vast.search(limit=1000)) == 64
    one_h100 = {"gpu_name": {"eq": "H100 SXM"}, "num_gpus": {"eq": 1}, "order": [["dph_total", "asc"]]}
    assert vast.search(**one_h100)[0]["verification"] == "unverified"
    sound = {
        "verified": {"eq": True},
        "reliability": {"gt": 0.98},
        "cuda_max_good": {"gte": "12"},
        "inet_down": {"gte": 100},
        "inet_down_cost": {"lt": 0.1},
        "duration": {"gte": 3600},
        "direct_port_count": {"neq": 0},
        "disk_space": {"gte": 720},
        "geolocation": {"notin": ["CA", "TW"]},
    }
    found = vast.search(**one_h100, **sound, allocated_storage=720)
    assert [(it["machine_id"], round(it["dph_total"], 3)) for it in found] == [(901, 2.05), (902, 2.195), (918, 7.805)]
    assert vast.search(id={"in": [OFFER]}, type="bid")[0]["dph_base"] == 0.95
    for wrong in ({"gpu": {"eq": 1}}, {"num_gpus": 1}, {"num_gpus": {"in": 1}}, {"gpu_name": {"gt": 1}}, {"type": "x"}):
        assert refused(vast.call("POST", "v0/bundles", wrong)) == (400, "invalid_request")


def test_an_offer_is_rented_again_until_its_host_is_full_or_taken(vast):
    vast.scenario(badHosts=9)
    assert vast.rent(90401, label="same") != vast.rent(90401, label="same")
    assert refused(vast.create(90401)) == (410, "no_such_ask")
    assert vast.search(machine_id={"eq": 904}, rentable={"eq": True}) == []
    vast.scenario(takenOffers=1, stock=["H100*"])
    taken = vast.create()
    assert (*refused(taken), "no_such_ask" in taken.json()["msg"]) == (404, "invalid_args", True)
    assert refused(vast.create(20101)) == (410, "no_such_ask")


def test_a_create_past_a_limit_makes_nothing(vast):
    too_much = [
        {"onstart": "x" * 4049},
        {"label": "x" * 257},
        {"env": {"A": "x" * 257}},
        {"env": {f"A{number}": "x" * 256 for number in range(128)}},
        {"env": "-e A=b"},
        {"disk": 7},
        {"disk": 2001},
        {"runtype": "shell"},
    ]
    assert {refused(vast.create(**changes)) for changes in too_much} == {(400, "invalid_args")}
    assert refused(vast.create(price=129)) == (400, "invalid_price")
    assert vast.machines() == []
    assert vast.create(onstart="#" * 4048, label="x" * 256, env={"A": "x" * 256}, target_state="stopped").ok


def test_a_key_reaches_its_own_account_or_its_own_instance(vast):
    vast.scenario(badHosts=1)
    created, other = vast.create().json(), vast.rent()
    own, key = f"v0/instances/{created['new_contract']}", created["instance_api_key"]
    assert refused(vast.call("GET", "v1/instances", key="mistyped")) == (404, "auth_error")
    assert refused(vast.call("GET", "v1/instances", key=None)) == (403, "auth_error")
    assert vast.call("GET", own, key=ROTATED_VAST_KEY).json()["instances"]
    assert vast.call("GET", own, key=OTHER_VAST_KEY).json() == {"instances": None}
    for method, path in (("GET", "v1/instances"), ("DELETE", f"v0/instances/{other}"), ("PUT", f"v0/asks/{OFFER}")):
        assert refused(vast.call(method, path, key=key)) == (401, "auth_error")
    assert refused(vast.call("PUT", own, {"label": "new"}, key=key)) == (401, "auth_error")
    vast.scenario(instanceKeySetsLabel=True)
    assert vast.call("PUT", own, {"label": "new"}, key=key).ok
    assert vast.call("DELETE", own, key=key).ok
    assert refused(vast.call("DELETE", own)) == (404, "no_such_instance")


def test_the_list_pages_lags_and_has_a_retired_twin(vast):
    vast.scenario(instances=[{"label": "theirs-{n}", "copies": 27}], listDelaySeconds=60, badHosts=1)
    assert vast.get(vast.rent()) is None
    first = vast.call("GET", "v1/instances", limit=100).json()
    vast.call("DELETE", f"v0/instances/{first['instances'][0]['id']}")
    rest = vast.call("GET", "v1/instances", after_token=first["next_token"], select_cols=["label"]).json()
    assert (rest["instances"], rest["next_token"]) == ([{"label": "theirs-26"}, {"label": "theirs-27"}], None)
    labelled = vast.call("GET", "v1/instances", select_filters={"label": {"eq": "theirs-2"}})
    assert labelled.json()["instances_found"] == 1
    assert vast.call("GET", "v1/instances", select_filters={"dph_total": {"gt": 0}}).status_code == 400
    assert refused(vast.call("GET", "v1/instances", after_token="x")) == (400, "invalid_token")
    assert refused(vast.call("GET", "v0/instances")) == (410, "deprecated_endpoint")


@pytest.mark.slow
def test_a_container_runs_onstart_at_each_start_and_keeps_its_disk(vast):
    vast.scenario(accountEnv={"SHARED": "by-all"})
    id = vast.rent(onstart='echo "$CONTAINER_ID $SHARED $OWN ${CONTAINER_API_KEY:+key}" >>~/starts', env={"OWN": "x"})

    def ssh(*command, stdin=""):
        eventually(lambda: vast.machine(str(id))["sshSince"])
        return vast.ssh(int(vast.get(id)["ports"]["22/tcp"][0]["HostPort"]), *command, stdin=stdin)

    assert ssh("true").returncode == 255
    vast.call("POST", f"v0/instances/{id}/ssh", {"ssh_key": vast.public_key})
    assert ssh('echo "[$CONTAINER_API_KEY$OWN]"; echo by-hand >>.ssh/authorized_keys').stdout == "[]\n"
    assert "42" not in ssh("-tt", stdin="echo $((6 * 7)); exit\n").stdout
    ssh("touch .no_auto_tmux")
    vast.set_state(id, "stopped")
    assert vast.states(id) == ("exited", "stopped", "stopped")
    vast.set_state(id, "running")
    assert "42" in ssh("-tt", stdin="echo $((6 * 7)); exit\n").stdout
    home = Path(vast.machine(str(id))["home"])
    assert (home / "starts").read_text() == f"{id} by-all x key\n" * 2
    assert "by-hand" not in (home / ".ssh" / "authorized_keys").read_text()


def test_a_bad_host_stays_bad_and_an_offline_one_comes_back(vast):
    vast.scenario(badHosts=1, badHostState="failed")
    bad, again, sound = vast.rent(), vast.rent(), vast.rent(90201)
    eventually(lambda: vast.states(sound)[0] == "running")
    assert all("OCI runtime create failed" in vast.get(id)["status_msg"] for id in (bad, again))
    vast.scenario(offline=["902"])
    assert vast.states(sound)[0] == "offline"
    vast.scenario()
    eventually(lambda: vast.machine(str(sound))["boots"] == 2)


def test_a_queued_start_fires_later_unless_it_is_stopped_again(vast):
    vast.scenario(badHosts=9)
    cancelled, queued = vast.rent(target_state="stopped"), vast.rent(WHOLE_HOST, target_state="stopped")
    rival = vast.rent(WHOLE_HOST)
    reply = vast.set_state(queued, "running")
    assert (reply.status_code, reply.json()["success"]) == (200, False)
    assert vast.states(queued) == ("stopped", "stopped", "running")
    vast.call("DELETE", f"v0/instances/{rival}")
    assert vast.states(queued) == ("loading", "running", "running")

    vast.scenario(stock=[])
    assert not vast.set_state(cancelled, "running").json()["success"]
    vast.set_state(cancelled, "stopped")
    vast.scenario()
    assert vast.states(cancelled) == ("stopped", "stopped", "stopped")


def test_a_low_bid_leaves_an_instance_and_an_outbid_one_resumes_unasked(vast):
    vast.scenario(badHosts=9)
    low, bid, on_demand = vast.create(price=0.5).json(), vast.rent(price=1), vast.rent()
    assert (low["success"], *vast.states(low["new_contract"])) == (False, "stopped", "stopped", "stopped")
    assert vast.control(on_demand, "preempt").status_code == 409
    vast.control(bid, "preempt")
    assert vast.states(bid) == ("stopped", "stopped", "stopped")
    assert vast.search(id={"eq": OFFER})[0]["min_bid"] > 1
    vast.scenario(outbidSeconds=0.1, minBidFactor=0.5)
    eventually(lambda: vast.states(bid) == vast.states(low["new_contract"]) == ("loading", "running", "running"))


@pytest.mark.slow
def test_the_end_date_and_an_empty_account_stop_an_instance(vast):
    vast.scenario(badHosts=9, hosts=[{"id": 1, "endsInSeconds": 1.5}, {"id": 2}])
    ending, lasting = vast.rent(101), vast.rent(201)
    eventually(lambda: vast.states(ending)[1] == "stopped")
    assert (vast.set_state(ending, "running").status_code, vast.states(lasting)[1]) == (400, "running")
    vast.scenario(credit=0)
    assert vast.states(lasting)[1] == "stopped"
    assert refused(vast.create()) == refused(vast.set_state(lasting, "running")) == (400, "insufficient_credit")


def test_a_stopped_instance_is_charged_for_its_disk_alone(vast):
    def charges():
        days = {"day": {"gte": 0, "lte": time.time() + 60}}
        (charge,) = vast.call("GET", "v0/charges", select_filters=days).json()["results"]
        return {item["type"]: item["amount"] for item in charge["items"]}

    id = vast.rent()
    eventually(lambda: vast.states(id)[0] == "running")
    vast.set_state(id, "stopped")
    before, after = charges(), charges()
    assert (after["gpu"], after["disk"] > before["disk"]) == (before["gpu"], True)
    vast.call("DELETE", f"v0/instances/{id}")
    left = vast.call("GET", "v0/users/current").json()["credit"]
    assert before["gpu"] > 0
    assert 100_000 - left == pytest.approx(sum(charges().values()), abs=1e-9)


def test_each_key_has_the_stated_intervals_and_searches_have_a_quota(vast):
    vast.scenario(rateScale=1)
    keys = (VAST_KEY, VAST_KEY, ROTATED_VAST_KEY)
    assert [vast.call("GET", "v0/secrets", key=key).status_code for key in keys] == [200, 429, 200]
    assert [vast.call("POST", "v0/bundles", {"limit": 1}).status_code for _ in range(11)] == [200] * 10 + [429]
    vast.scenario(searchQuota=1)
    assert vast.search()
    assert refused(vast.call("POST", "v0/bundles", {})) == (429, "search_quota_exceeded")
