"""Several nodes on RunPod: a cluster, whose members are hidden and cannot be changed one by one."""

import time
from pathlib import Path

import pytest
import requests

from gpuladder.core.errors import BurnCapError, OutcomeUnknownError, SettingsError, TryElsewhereError
from gpuladder.core.ownership import delete_on_all_sites, release
from gpuladder.core.reaper_only import needs_reaper
from gpuladder.core.records import PinnedImage
from tests.support.fakes import TOKEN
from tests.support.sshd import wait_until

TWO = {"lanes": "runpod", "nodes": 2, "gpuType": "NVIDIA L4"}
THEIRS = {"name": "theirs-{n}", "copies": 3, "costPerHr": 30, "inCluster": True}


def left(cloud):
    return cloud.machines(), cloud.box.state()["clusters"]


@pytest.mark.parametrize("api", ["graphql", "rest"])
def test_a_command_that_knows_of_no_cluster_finds_it_and_one_member_ends_it_all(cloud, api):
    cloud.rent("runpod", runpodApi=api, **TWO)
    lane = cloud.lane("runpod", runpodApi=api)
    (group,) = lane.find(None)
    assert [(it.rank, it.name) for it in group.nodes] == [(n, f"{group.name}-node{n}") for n in (0, 1)]
    assert (group.cost_per_hour, group.stop_erases, needs_reaper(group)) == (0.98, True, True)
    with pytest.raises(SettingsError, match="cannot be stopped"):
        lane.stop(group)
    assert lane.set_stop_time(group, None, 0) is None
    for member in (group.node(1), *group.nodes):
        cloud.lane("runpod", runpodApi=api).delete(member)
    assert (lane.describe(group), left(cloud)) == (None, ([], []))
    assert cloud.calls("podAction", "podStop", "podTerminate", "deletePod", "updatePod") == []

    bills = lane.bills(time.time() - 60)
    assert {bill.machine_id for bill in bills} == {it.id for it in group.nodes}
    (asked,) = cloud.calls("listClusterBilling")
    assert sum(bill.dollars for bill in bills) == pytest.approx(asked["reply"]["metadata"]["totals"]["totalAmount"])


def test_an_account_with_no_cluster_is_asked_nothing_about_clusters(cloud):
    cloud.scenario("runpod", pods=[{"name": "theirs"}])
    lane = cloud.lane("runpod")
    release(lane, cloud.rent("runpod"), TOKEN, cloud.caller)
    assert (lane.find(TOKEN), lane.delete_leftovers(TOKEN), len(lane.bills(0))) == ([], None, 1)
    assert {call["operation"] for call in cloud.calls() if "/v2/" in call["path"]} == {"listPodBilling"}


def test_a_key_that_may_not_list_pods_over_rest_still_finds_its_own_beside_a_cluster(cloud):
    cloud.scenario("runpod", pods=[THEIRS], scopes=["pods:write"])
    pod = cloud.rent("runpod", runpodApi="graphql")
    assert [it.id for it in cloud.lane("runpod").find(None)] == [pod.id]


def test_the_burn_cap_counts_every_node_and_other_peoples_clusters(cloud):
    with pytest.raises(BurnCapError):
        cloud.rent("runpod", burnCap=0.9, **TWO)
    cloud.scenario("runpod", pods=[THEIRS])
    with pytest.raises(BurnCapError, match=r"\$90\.00 an hour running"):
        cloud.rent("runpod", burnCap=80, burnScope="all", runpodApi="graphql")
    cloud.rent("runpod", burnCap=1, **TWO)
    with pytest.raises(TryElsewhereError, match=r"\$0\.98 an hour running"):
        cloud.rent("runpod", burnCap=1, gpuType="NVIDIA L4")
    assert len(cloud.machines()) == 2


def test_a_cluster_that_is_not_filled_in_time_is_deleted(cloud):
    cloud.scenario("runpod", clusterShortfall=1)
    with pytest.raises(TryElsewhereError, match="1 of the cluster's 2 pods"):
        cloud.rent("runpod", bootMinutes=0.1, **TWO)
    assert left(cloud) == ([], [])


def test_a_cluster_with_no_pods_yet_is_neither_doubled_nor_left_after_a_lost_reply(cloud):
    cloud.scenario("runpod", {"operation": "createCluster", "answer": "drop", "applied": True}, clusterPodsSeconds=600)
    for _ in range(2):
        with pytest.raises(OutcomeUnknownError):
            cloud.rent("runpod", **TWO)
        assert len(left(cloud)[1]) == 1
    assert delete_on_all_sites([cloud.site("runpod", **TWO)], cloud.open, TOKEN, cloud.caller, {}) == {}
    assert left(cloud) == ([], [])


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"cloudType": "COMMUNITY"}, "Community"),
        ({"gpu": "none", "gpuType": None}, "without GPUs"),
        ({"nodes": 251}, "at most 250"),
        ({"cpus": 8}, "`cpus`"),
    ],
)
def test_what_no_cluster_has_is_skipped(cloud, settings, reason):
    rungs = cloud.order(**TWO | settings).request.rungs
    assert {reason in rung.skip for rung in rungs} == {True}


def test_a_private_image_is_skipped_before_any_call(cloud):
    order, image = cloud.order(**TWO), PinnedImage(reference="ghcr.io/lab/private:1", is_private=True)
    order = type(order)(order.request.model_copy(update={"image": image}), order.lease, order.private_key)
    with pytest.raises(TryElsewhereError, match="private"):
        cloud.lane("runpod").claim(rung := order.request.rungs[0], "", order, order.marker(rung, time.time()))
    assert cloud.calls() == []


def test_the_stand_in_hides_members_and_refuses_to_change_one(cloud):
    cloud.scenario("runpod", pods=[THEIRS | {"id": "member{n}"}])
    url, key = f"{cloud.box.env['RUNPOD_API_BASE_URL']}/v2/pods", cloud.box.env["RUNPOD_API_KEY"]

    def ask(method, path, body=None):
        return requests.request(method, url + path, json=body, headers={"Authorization": f"Bearer {key}"}, timeout=30)

    assert [len(ask("GET", query).json()["pods"]) for query in ("", "?includeClusterPods=true")] == [0, 3]
    changes = [("DELETE", "", None), ("PATCH", "", {"name": "mine"}), ("POST", "/action", {"action": "stop"})]
    assert [ask(method, f"/member1{path}", body).status_code for method, path, body in changes] == [409] * 3


@pytest.mark.slow
def test_late_ranks_are_waited_for_and_each_watchdog_has_its_own_folder_and_calls_nobody(cloud):
    volumes = [{"id": "v", "name": "cache"}]
    cloud.scenario("runpod", badHosts=0, clusterPodsSeconds=0.2, clusterRanksSeconds=1.5, volumes=volumes)
    claim = cloud.up(bootMinutes=120, volume="cache", **TWO)
    held = {it["id"]: it for it in cloud.machines()}
    assert [(it.rank, it.private_ip) for it in claim.machine.nodes] == sorted(
        (it["rank"], it["privateIp"]) for it in held.values()
    )
    for node in claim.nodes:
        home = Path(held[node.machine.id]["home"])
        wait_until((home / ".gpuladder/watchdog").exists, lambda: "no watchdog has started")
        assert (home / ".gpuladder/watchdog").read_text().split()[-1] == "ok"
        assert (home / node.workspace / ".gpuladder/pod").read_text().strip() == node.machine.id
    assert [call for call in cloud.box.state()["calls"] if call["caller"] == "pod"] == []
