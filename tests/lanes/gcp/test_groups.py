import time

import pytest

from gpuladder.core.checks import run_checks
from gpuladder.core.errors import CredentialsError, NoComputeAvailableError, TryElsewhereError
from gpuladder.core.ownership import delete_on_all_sites
from gpuladder.lanes.gcp.compute import Compute
from gpuladder.lanes.gcp.quota import shortfalls
from sandbox.credentials import GOOGLE_PROJECT
from tests.support.fakes import TOKEN

BULK = "instances.bulkInsert"
GROUP = {"lanes": "gcp", "intent": "lora-7b", "nodes": 3, "gcpZones": "us-central1-a"}


@pytest.fixture
def gcp(cloud):
    def scenario(*faults, **keys):
        cloud.scenario("gcp", *faults, **{"recordsOnly": True} | keys)

    scenario()
    return scenario


def held(cloud):
    state = cloud.box.state()
    return len(cloud.machines()), len(state["firewalls"]), len(state["resourcePolicies"])


def end(cloud):
    assert delete_on_all_sites([cloud.site("gcp")], cloud.open, TOKEN, cloud.caller, {}) == {}
    assert held(cloud) == (0, 0, 0)


def replace(cloud, claim, rank):
    marker = claim.marker.model_copy(update={"claimed": claim.marker.claimed + 60})
    beside = [it for it in claim.machine.nodes if it.rank != rank]
    rung, order = claim.rung.for_nodes(1), cloud.order(**GROUP)
    return cloud.lane("gcp").claim_nodes(rung, claim.machine.zone, order, marker, [rank], beside)


@pytest.mark.parametrize("spot", [False, True])
def test_a_group_is_one_bulk_insert_with_a_policy_and_rules_that_outlive_its_vms(cloud, gcp, spot):
    claim = cloud.up(**GROUP, spot=spot)
    (call,) = cloud.calls(BULK, "instances.insert")
    assert (call["body"]["count"], call["body"]["minCount"]) == ("3", "3")
    assert {it["provisioningModel"] for it in cloud.machines()} == {"SPOT" if spot else "STANDARD"}
    assert [it.name for it in claim.machine.nodes] == [f"epm-issue-156-node{rank}" for rank in range(3)]
    assert claim.machine.interconnect == "TCP over VirtIO in one zone, compact placement"
    cloud.lane("gcp").delete_leftovers(TOKEN)
    assert held(cloud) == (3, 2, 1)
    end(cloud)


def test_a_group_without_gpus_has_no_policy(cloud, gcp):
    claim = cloud.up(lanes="gcp", gpu="none", nodes=2)
    assert (claim.machine.interconnect, held(cloud)) == ("TCP over VirtIO in one zone", (2, 2, 0))


def test_where_the_policy_is_refused_the_group_goes_without_and_says_so(cloud, gcp):
    gcp(refusesPlacement=True)
    claim = cloud.up(**GROUP)
    assert "compact" not in claim.machine.interconnect
    end(cloud)


@pytest.mark.parametrize(
    ("keys", "outcome"),
    [
        ({"capacity": 2}, "no-capacity"),
        ({"capacity": 2, "rollsBack": False}, "no-capacity"),
        ({"quotas": {"GPUS_ALL_REGIONS": 2}}, "quota"),
    ],
)
def test_a_shortfall_leaves_nothing_and_gives_its_cause(cloud, gcp, keys, outcome):
    gcp(**keys)
    with pytest.raises(NoComputeAvailableError, match=outcome):
        cloud.up(**GROUP)
    assert held(cloud) == (0, 0, 0)


@pytest.mark.parametrize("operation", ["firewalls.insert", "resourcePolicies.insert", BULK])
def test_a_lost_reply_makes_one_group(cloud, gcp, operation):
    gcp({"operation": operation, "answer": "drop", "applied": True, "times": 2})
    cloud.up(**GROUP)
    assert held(cloud) == (3, 2, 1)


@pytest.mark.parametrize("operation", ["firewalls.insert", "resourcePolicies.insert", BULK])
def test_a_refusal_of_any_create_leaves_nothing(cloud, gcp, operation):
    gcp({"operation": operation, "answer": "permission", "skip": int(operation == "firewalls.insert")})
    with pytest.raises(CredentialsError):
        cloud.up(**GROUP)
    assert held(cloud) == (0, 0, 0)


def test_what_a_crash_before_the_vms_leaves_is_found_by_the_token(cloud, gcp, monkeypatch):
    def crash(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("gpuladder.lanes.gcp.group_claim.GroupClaim._send", crash)
    with pytest.raises(KeyboardInterrupt):
        cloud.up(**GROUP)
    assert held(cloud) == (0, 2, 1)
    end(cloud)


def test_another_owners_name_is_avoided_within_a_host_names_length(cloud, gcp):
    name = "x" * 54
    gcp(instances=[{"name": f"{name}-node1"}])
    order = cloud.order(**GROUP)
    order = type(order)(order.request.model_copy(update={"given_name": name}), order.lease, order.private_key)
    rung = next(it for it in order.request.rungs if not it.skip)
    group = cloud.lane("gcp").claim(rung, rung.zones[0], order, order.marker(rung, time.time()))
    assert [(it.rank, len(it.name)) for it in group.nodes] == [(0, 63), (1, 63), (2, 63)]


def test_a_replacement_joins_the_policy_beside_a_stopped_vm_of_its_rank(cloud, gcp):
    claim = cloud.up(**GROUP)
    cloud.lane("gcp").stop(lost := claim.machine.node(1))
    (new,) = replace(cloud, claim, 1)
    assert (new.rank, new.options, held(cloud)) == (1, lost.options, (4, 2, 1))
    end(cloud)


def test_a_refused_replacement_leaves_the_survivors_all_that_they_have(cloud, gcp):
    claim = cloud.up(**GROUP)
    cloud.lane("gcp").delete(claim.machine.node(1))
    gcp(capacity=2)
    with pytest.raises(TryElsewhereError):
        replace(cloud, claim, 1)
    assert held(cloud) == (2, 2, 1)


def test_members_admit_each_other_and_no_other_vm_of_the_default_network(cloud):
    cloud.scenario("gcp")
    ours = {it.private_ip for it in cloud.up(**GROUP | {"nodes": 2}).machine.nodes}
    body = cloud.calls(BULK)[0]["body"]
    properties = {
        k: v for k, v in body["instanceProperties"].items() if k not in ("tags", "labels", "resourcePolicies")
    }
    stranger = {"count": "1", "perInstanceProperties": {"stranger": {}}, "instanceProperties": properties}
    Compute(GOOGLE_PROJECT, cloud.caller).change("POST", "zones/us-central1-a/instances/bulkInsert", stranger)
    admitted = {it["privateIp"]: set(it["reachableFrom"]) for it in cloud.machines()}
    assert len(admitted) == 3
    assert admitted == {address: ours - {address} for address in admitted}


def test_quota_and_permissions_are_checked_for_the_whole_group(cloud, gcp):
    gcp(quotas={"GPUS_ALL_REGIONS": 2}, deniedPermissions={GOOGLE_PROJECT: ["compute.resourcePolicies.create"]})
    for nodes in (1, 3):
        request = cloud.order(**GROUP | {"nodes": nodes}).request
        rungs = [it for it in request.rungs if not it.skip]
        assert bool(shortfalls(Compute(GOOGLE_PROJECT, cloud.caller), rungs)) == (nodes == 3)
        (finding,) = run_checks(cloud.lane("gcp").checks(rungs, request.settings))
        assert ("compute.resourcePolicies.create" in finding.detail) == (nodes == 3)


def test_sixty_four_nodes_take_as_many_calls_to_rent_as_eight(cloud, gcp):
    counts = []
    for nodes in (8, 64):
        before = len(cloud.calls())
        assert len({it.private_ip for it in cloud.up(**GROUP | {"nodes": nodes}).machine.nodes}) == nodes
        counts.append(len(cloud.calls()) - before)
        end(cloud)
    assert counts[0] == counts[1]


def test_flex_start_is_skipped_with_the_reason(cloud):
    rungs = cloud.order(**GROUP).request.rungs
    assert {it.skip for it in rungs if it.name.startswith("flexstart")} == {
        "a bulk insert cannot tell flex-start how long to wait"
    }
