"""One launch and no more, in a zone that has room."""

import time
from dataclasses import replace

import pytest

from gpuladder.core.errors import (
    BurnCapError,
    CouldNotAskError,
    NoComputeAvailableError,
    OutcomeUnknownError,
    SettingsError,
    TryElsewhereError,
)
from gpuladder.core.ownership import release
from gpuladder.lanes.aws.account import account_of
from gpuladder.lanes.aws.network import Network
from gpuladder.lanes.aws.pacing import wait_for_turn
from gpuladder.lanes.aws.refusals import Call
from tests.support.fakes import OTHER_TOKEN, TOKEN, FakeCaller

TWO_REGIONS = {"awsRegions": "us-east-1,us-west-2"}


def test_an_instance_has_no_role_or_key_pair_an_encrypted_disk_and_only_ssh_open(aws):
    claim = aws.up(sshSourceRanges="10.1.2.3,2001:db8::/32", awsSshPort=22)
    (launch,) = (call["body"] for call in aws.calls("RunInstances"))
    assert launch.keys() & {"IamInstanceProfile", "KeyName"} == set()
    assert (launch["MetadataOptions"]["HttpTokens"], launch["InstanceInitiatedShutdownBehavior"]) == (
        "required",
        "stop",
    )
    assert [(it["encrypted"], it["sizeGb"]) for it in aws.held()["volumes"]] == [(True, 300)]
    assert (claim.machine.cost_per_hour, claim.machine.disk_cost_per_hour) == (
        0.8048,
        pytest.approx(24 / 730, abs=1e-4),
    )

    def open_to():
        (group,) = aws.held()["securityGroups"]
        return {(rule["protocol"], rule["from"], rule["to"], rule["source"]) for rule in group["ingress"]}

    assert open_to() == {("tcp", 22, 22, "10.1.2.3/32"), ("tcp", 22, 22, "2001:db8::/32")}
    aws.lane().admit_ssh(claim.machine, 22, ["10.1.2.3/32", "10.9.0.0/16"])
    assert open_to() == {("tcp", 22, 22, "10.1.2.3/32"), ("tcp", 22, 22, "10.9.0.0/16")}


def test_a_dry_aws_is_asked_once_for_each_zone_and_keeps_nothing(aws):
    aws.scenario(stock=[])
    with pytest.raises(NoComputeAvailableError):
        aws.up(spot=True, **TWO_REGIONS)
    assert aws.zones_tried() == [region + zone for region in ("us-east-1", "us-west-2") for zone in "abcabc"]
    assert len({call["body"]["ClientToken"] for call in aws.calls("RunInstances")}) == 12
    others = sorted(call["operation"] for call in aws.calls() if call["operation"] != "RunInstances")
    assert (others, aws.held()) == (sorted(["DescribeInstances", "CreateSecurityGroup", "DeleteSecurityGroup"] * 2), {})


@pytest.mark.slow
def test_a_used_up_quota_skips_the_regions_other_zones_and_a_silent_region_is_passed_over(aws):
    aws.scenario({"operation": "*", "answer": "drop", "region": "us-east-2"}, quotas={"us-east-1/L-DB2E81BA": 0})
    claim = aws.up(awsRegions="us-east-1,us-east-2,us-west-2")
    assert [attempt.outcome for attempt in claim.selection.attempts] == ["quota", "down", "claimed"]
    assert aws.zones_tried() == ["us-east-1a", "us-west-2a"]
    assert [group["region"] for group in aws.held()["securityGroups"]] == ["us-west-2"]


@pytest.mark.slow
def test_a_launch_that_is_accepted_and_then_dies_goes_on_to_the_next_zone_and_leaves_no_request(aws):
    aws.scenario(dyingLaunches=1, spotRestartSeconds=60)
    claim = aws.up(spot=True)
    assert [(it.zone, it.outcome) for it in claim.selection.attempts] == [
        ("us-east-1a", "no-capacity"),
        ("us-east-1b", "claimed"),
    ]
    assert [request["instance"] for request in aws.held()["spotRequests"]] == [claim.machine.id]


@pytest.mark.slow
def test_a_launch_whose_reply_was_lost_is_not_made_again_even_by_a_later_command_that_cannot_list_it(aws):
    aws.scenario({"operation": "RunInstances", "answer": "drop", "applied": True, "times": 1})
    with pytest.raises(OutcomeUnknownError):
        aws.claim(at=time.time() - 10)
    (first,) = aws.held()["machines"]
    assert len(aws.calls("RunInstances")) == 1

    empty = {"status": 200, "body": "<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>"}
    aws.scenario({"operation": "DescribeInstances", "answer": empty, "times": 5})
    assert [aws.up().machine.id] == [first["id"]] == [it["id"] for it in aws.held()["machines"]]
    assert len({call["body"]["ClientToken"] for call in aws.calls("RunInstances")}) == 1


@pytest.mark.slow
def test_the_token_of_an_instance_that_was_given_up_does_not_bring_it_back(aws):
    aws.scenario({"operation": "RunInstances", "answer": "drop", "applied": True, "times": 1})
    first, order = aws.up().machine, aws.order()
    retiring = replace(order, request=order.request.model_copy(update={"retired": (first.id,)}))
    assert aws.up(retiring).machine.id != first.id


@pytest.mark.slow
def test_a_throttled_launch_and_a_group_that_lags_are_waited_for(aws):
    aws.scenario(
        {"operation": "RunInstances", "answer": "throttled", "times": 2},
        {"operation": "RunInstances", "answer": "group_not_found", "times": 1},
    )
    assert (aws.up().machine.zone, set(aws.zones_tried())) == ("us-east-1a", {"us-east-1a"})
    assert [len(aws.held()[kind]) for kind in ("machines", "securityGroups")] == [1, 1]


def test_launches_that_start_together_are_spread_to_fit_the_token_bucket(aws):
    callers = [FakeCaller(1000) for _ in range(16)]
    for caller in callers:
        wait_for_turn(Call("sandbox", "us-east-1", "ec2", "RunInstances"), caller)
    sent = [caller.clock.now() - 1000 for caller in callers]
    assert all(number <= 5 + 2 * at for number, at in enumerate(sent, 1))
    assert (sent[4], sent[-1] < 6) == (0, True)


@pytest.mark.slow
def test_a_new_instance_that_is_not_listed_is_not_gone_but_an_old_one_is(aws):
    aws.scenario(lagSeconds=600)
    machine = aws.claim()
    with pytest.raises(CouldNotAskError, match="does not list"):
        aws.lane().describe(machine)
    aws.scenario(terminatedSeconds=0)
    old = aws.claim(at=time.time() - 3600)
    release(aws.lane(), old, TOKEN, aws.caller)
    assert aws.lane().describe(old) is None


def test_the_burn_cap_counts_our_instances_in_every_region_and_nobody_elses(aws):
    aws.scenario(instances=[{"name": "theirs", "instanceType": "p5.48xlarge"}], lagSeconds=600)
    aws.claim(awsRegions="us-west-2", burnCap=1)
    order = aws.order(burnCap=1.5, **TWO_REGIONS)
    with pytest.raises(NoComputeAvailableError, match=r"\$0.80 an hour running"):
        aws.up(replace(order, lease=order.lease.model_copy(update={"token": OTHER_TOKEN})))
    with pytest.raises(BurnCapError):
        aws.claim(burnCap=0.5)
    assert len(aws.calls("RunInstances")) == 1


@pytest.mark.slow
def test_of_two_computers_that_launch_at_once_one_gives_way(aws):
    machines = [aws.claim(awsRegions=region) for region in ("us-east-1", "us-west-2")]
    earlier, later = sorted(machines, key=lambda it: (it.started, it.id))

    def start(machine):
        regions = {"awsRegions": f"{machine.zone[:-1]},us-east-1,us-west-2", "burnCap": 1}
        return aws.lane(**regions).await_start(machine, (order := aws.order(**regions)).request.rungs[0], order)

    assert start(earlier).status == "running"
    with pytest.raises(TryElsewhereError, match="burnCap"):
        start(later)


@pytest.mark.slow
def test_named_subnets_stand_in_for_a_default_vpc(aws):
    subnets = Network(account_of("sandbox", aws.caller), "us-east-1").subnets(None)
    chosen = next(it.subnet_id for it in subnets if it.availability_zone == "us-east-1b")
    aws.scenario(noDefaultVpc=["*"])
    with pytest.raises(SettingsError, match="`awsSubnets` names subnets of no VPCs in us-west-2"):
        aws.up(awsSubnets=chosen, awsRegions="us-west-2")
    assert (aws.up(awsSubnets=chosen).machine.host is not None, aws.zones_tried()) == (True, ["us-east-1b"])


def test_a_group_that_was_made_ahead_for_the_next_region_goes_once_this_one_has_room(aws):
    aws.scenario(stock=["us-east-1b/*"])
    aws.up(**TWO_REGIONS)
    assert {call["query"]["region"] for call in aws.calls("CreateSecurityGroup")} == {"us-east-1", "us-west-2"}
    assert [group["region"] for group in aws.held()["securityGroups"]] == ["us-east-1"]


OTHERS = [
    {"name": "theirs", "instanceType": "g5.xlarge"},
    {"name": "database", "instanceType": "m5.4xlarge", "zone": "us-west-2a"},
    {"name": "asleep", "instanceType": "p5.48xlarge", "state": "stopped"},
]


def test_burn_scope_all_counts_other_peoples_running_instances_of_any_type_in_every_region(aws):
    aws.scenario(instances=OTHERS, prices={"g5.xlarge": 1, "m5.4xlarge": 2})
    settings = {"burnScope": "all", "awsRegions": "us-east-1,us-west-2"}
    with pytest.raises(BurnCapError, match=r"count: database \$2.00, theirs \$1.00\..*`burnScope: managed`"):
        aws.claim(burnCap=3.5, **settings)
    assert aws.calls("RunInstances") == []
    ours = aws.claim(burnCap=4, **settings)
    assert [(it.name, bool(it.marker)) for it in aws.lane(**settings).find(None)] == [
        (ours.name, True),
        ("theirs", False),
    ]
    assert [it.id for it in aws.lane().find(None)] == [ours.id]


def test_burn_scope_all_warns_once_of_a_type_that_it_cannot_price(aws):
    aws.scenario({"operation": "GetProducts", "answer": "denied"}, instances=OTHERS)
    with pytest.raises(BurnCapError, match=r"theirs \$1.01"):
        aws.claim(burnCap=1.5, burnScope="all", awsRegions="us-east-1,us-west-2")
    assert len([line for line in aws.caller.lines if "m5.4xlarge in us-west-2" in line]) == 1
