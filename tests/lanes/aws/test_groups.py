"""Several nodes on AWS: one launch, in one zone, and nothing left behind."""

import pytest

from gpuladder.core.errors import BurnCapError, NoComputeAvailableError, OutcomeUnknownError, TryElsewhereError
from gpuladder.core.ownership import delete_on_all_sites, release
from gpuladder.lanes.aws.shapes import SHAPES
from gpuladder.lanes.opened import Lanes
from tests.support.aws_lane import POLICY
from tests.support.fakes import TOKEN

pytestmark = pytest.mark.slow


def destroy(aws):
    assert delete_on_all_sites(aws.order().request.sites, Lanes(aws.caller), TOKEN, aws.caller, {}) == {}
    assert aws.held() == {}


def test_a_group_is_one_launch_in_the_first_zone_with_room_and_its_lost_nodes_are_replaced_beside_it(aws):
    aws.scenario(room={"us-east-1a": 3})
    claim, lane, order = aws.up(nodes=4), aws.lane(), aws.order(nodes=4)
    group, launches = claim.machine, [call["body"] for call in aws.calls("RunInstances")]
    assert [(it["MinCount"], it["MaxCount"]) for it in launches] == [(4, 4)] * 2
    assert [(it.rank, it.name, it.zone) for it in group.nodes] == [
        (rank, f"{claim.name}-node{rank}", "us-east-1b") for rank in range(4)
    ]
    assert {it.private_ip for it in group.nodes} == {it["privateIp"] for it in aws.held()["machines"]}
    assert group.interconnect == "Ethernet in a cluster placement group, without EFA"
    (firewall,) = aws.held()["securityGroups"]
    opened = {(rule["protocol"], rule["source"]) for rule in firewall["ingress"]}
    assert opened == {("-1", firewall["id"]), *(("tcp", it) for it in order.settings.ssh_source_ranges)}

    for rank in (0, 2):
        release(lane, group.node(rank), TOKEN, aws.caller)
    survivors, marker = [group.node(1), group.node(3)], claim.marker.model_copy(update={"claimed": 2**31})
    lane.claim_nodes(claim.rung.for_nodes(1), group.zone, order, marker, [0, 2], survivors)
    (whole,) = lane.find(TOKEN)
    assert [(it.rank, it.id in {it.id for it in survivors}) for it in whole.nodes] == [
        *((0, False), (1, True), (2, False), (3, True))
    ]
    assert aws.calls("RunInstances")[-1]["body"]["Placement"] == launches[-1]["Placement"]
    lane.delete_leftovers(TOKEN)
    assert len(aws.held()["placementGroups"]) == 1
    destroy(aws)


def test_a_group_that_fits_nowhere_leaves_nothing(aws):
    aws.scenario(room={"us-east-1a": 1})
    with pytest.raises(NoComputeAvailableError, match="fewer than 2"):
        aws.up(nodes=2, awsZones="us-east-1a")
    assert aws.held() == {}


def test_one_node_that_dies_as_it_starts_takes_the_others_with_it(aws):
    aws.scenario(dyingLaunches=1)
    group = aws.up(nodes=2).machine
    assert ({it["id"] for it in aws.held()["machines"]}, group.zone) == ({it.id for it in group.nodes}, "us-east-1b")
    destroy(aws)


def test_a_launch_whose_reply_was_lost_is_not_made_twice(aws):
    aws.scenario({"operation": "RunInstances", "answer": "drop", "applied": True, "times": 1})
    with pytest.raises(OutcomeUnknownError):
        aws.claim(nodes=2)
    group = aws.claim(at=aws.lane().now() + 5, nodes=2)
    assert {it.id for it in group.nodes} == {it["id"] for it in aws.held()["machines"]}
    assert [it.rank for it in group.nodes] == [0, 1]
    destroy(aws)


def test_a_spot_group_keeps_its_disks_and_leaves_no_request(aws):
    aws.scenario(spotRestartSeconds=0)
    group = aws.up(nodes=2, spot=True, maxPrice=4).machine
    assert (group.interconnect, len(aws.held()["spotRequests"])) == ("Ethernet in one zone, without EFA", 2)
    assert aws.calls("RunInstances")[0]["body"]["InstanceMarketOptions"]["SpotOptions"]["MaxPrice"] == "1.9621"
    release(aws.lane(), group, TOKEN, aws.caller)
    destroy(aws)


def test_the_quota_and_the_burn_cap_count_every_node(aws):
    aws.scenario(quotas={"L-DB2E81BA": 8})
    assert [aws.ladder(nodes=nodes).rungs[0].skip for nodes in (2, 3)] == [
        None,
        'the quota "Running On-Demand G and VT instances" (L-DB2E81BA) is 8 vCPUs in us-east-1, and 3 x g6.xlarge '
        "have 12",
    ]
    aws.scenario(lagSeconds=60)
    with pytest.raises(BurnCapError):
        aws.claim(nodes=3, burnCap=2)
    assert aws.calls("RunInstances") == []
    # The first group is not listed yet.
    aws.claim(nodes=2, burnCap=2)
    with pytest.raises(TryElsewhereError, match=r"\$1\.61 an hour running"):
        aws.claim(at=aws.lane().now() + 5, burnCap=2)


def test_a_single_machine_needs_no_permission_for_placement_groups(aws):
    statements = [
        it | {"Action": [name for name in it["Action"] if "Placement" not in name]} for it in POLICY["Statement"]
    ]
    aws.scenario(policy=POLICY | {"Statement": statements})
    aws.up()
    destroy(aws)
    assert [call for call in aws.calls() if "Placement" in call["operation"]] == []


def test_every_type_that_we_rent_can_be_in_a_cluster_placement_group():
    from sandbox.aws.catalog import specification

    assert all("cluster" in specification(name)["PlacementGroupInfo"]["SupportedStrategies"] for name in SHAPES)
