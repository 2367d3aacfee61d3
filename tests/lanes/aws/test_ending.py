"""Nothing is left behind, least of all a spot request, and the policy has just what all of that takes."""

import pytest

from gpuladder.core import power
from gpuladder.core.burn import cap_of
from gpuladder.core.checks import run_checks
from gpuladder.core.errors import CredentialsError, NoComputeAvailableError, OutcomeUnknownError
from gpuladder.core.ownership import delete_on_all_sites, release
from gpuladder.lanes.aws.account import account_of
from gpuladder.lanes.aws.instances import TOKEN_TAG, tag_specifications
from gpuladder.lanes.aws.spec import SPEC
from gpuladder.lanes.opened import Lanes
from tests.support.aws_lane import POLICY
from tests.support.fakes import OTHER_TOKEN, TOKEN
from tests.support.sshd import wait_until


def destroy(aws, token=TOKEN):
    assert delete_on_all_sites(aws.order().request.sites, Lanes(aws.caller), token, aws.caller, {}) == {}


@pytest.mark.slow
def test_the_policy_allows_every_call_of_a_whole_life_and_no_other(aws):
    aws.scenario(policy=None)
    loose = {"AvailabilityZone": "us-east-1a", "TagSpecifications": tag_specifications({TOKEN_TAG: TOKEN}, "volume")}
    account_of("sandbox", aws.caller).call("us-east-1", "CreateVolume", Size=1, **loose)
    before = len(aws.calls())
    aws.scenario()

    lane, order, claim = aws.lane(), aws.order(spot=True), aws.up(spot=True)
    request = order.request
    assert aws.ladder().warnings == ()
    findings = run_checks(SPEC.doctor_checks(request.sites[0], request.rungs, request.settings, aws.caller))
    assert [(it.refusal, it.warning) for it in findings] == [(None, False)] * 2
    lane.verify_account()
    lane.admit_ssh(claim.machine, claim.ssh_port, ["10.0.0.0/8"])
    stopped = power.stop(lane, claim, aws.caller)
    assert (lane.why_stopped(stopped), stopped.stopped_at >= stopped.started) == ("user", True)
    lane.rewrite_startup_script(stopped, claim, order.watchdog_start(claim.marker))
    assert power.resume(lane, claim, cap_of(order.settings), aws.caller).active
    destroy(aws)
    aws.up(nodes=2)
    destroy(aws)
    assert aws.held() == {}

    calls = aws.calls()[before:]
    assert [call["operation"] for call in calls if call["status"] in (401, 403)] == []
    made = {f"{call['query']['service']}:{call['operation']}" for call in calls}
    # The first needs no permission. EC2 asks for the other two on a launch's behalf.
    needed = made - {"sts:GetCallerIdentity"} | {"ec2:CreateTags", "ssm:GetParameters"}
    assert {action for statement in POLICY["Statement"] for action in statement["Action"]} == needed


@pytest.mark.slow
def test_no_statement_of_the_policy_can_be_left_out(aws):
    for left_out in POLICY["Statement"]:
        aws.scenario(policy=POLICY | {"Statement": [it for it in POLICY["Statement"] if it is not left_out]})
        with pytest.raises(CredentialsError, match="no permission"):
            aws.up()
        aws.scenario()
        destroy(aws)


@pytest.mark.slow
def test_the_policy_cannot_touch_an_instance_that_is_not_ours(aws):
    aws.scenario(instances=[{"name": "theirs"}])
    (theirs,) = aws.box.state()["machines"]
    account = account_of("sandbox", aws.caller)
    for action, parameters in [
        ("TerminateInstances", {"InstanceIds": [theirs["id"]]}),
        ("StopInstances", {"InstanceIds": [theirs["id"]]}),
        ("CreateTags", {"Resources": [theirs["id"]], "Tags": [{"Key": TOKEN_TAG, "Value": TOKEN}]}),
    ]:
        with pytest.raises(CredentialsError, match="no permission"):
            account.call("us-east-1", action, **parameters)


def test_a_spot_request_is_cancelled_before_its_instance_is_terminated(aws):
    aws.scenario(spotRestartSeconds=0)
    release(aws.lane(), aws.up(spot=True, maxPrice=2).machine, TOKEN, aws.caller)
    ending = [call["operation"] for call in aws.calls("CancelSpotInstanceRequests", "TerminateInstances")]
    assert (ending, aws.held()) == (["CancelSpotInstanceRequests", "TerminateInstances"], {})
    options = aws.calls("RunInstances")[0]["body"]["InstanceMarketOptions"]["SpotOptions"]
    assert options == {"SpotInstanceType": "persistent", "InstanceInterruptionBehavior": "stop", "MaxPrice": "1.9621"}


def test_a_crash_in_the_middle_of_a_spot_launch_leaves_nothing_after_destroy(aws):
    aws.scenario(
        {"operation": "RunInstances", "answer": "drop", "applied": True}, spotRestartSeconds=60, terminatedSeconds=0
    )
    with pytest.raises(OutcomeUnknownError):
        aws.claim(spot=True)
    (machine,) = aws.lane().find(TOKEN)
    aws.behind_our_back(machine, None)
    destroy(aws, OTHER_TOKEN)
    assert [request["state"] for request in aws.held()["spotRequests"]] == ["open"]
    destroy(aws)
    assert aws.held() == {}


@pytest.mark.slow
def test_a_replacement_that_a_request_has_launched_is_listed_and_ended_with_it(aws):
    aws.scenario(spotRestartSeconds=0)
    first = aws.up(spot=True).machine
    aws.behind_our_back(first, None)
    wait_until(lambda: aws.held().get("machines"), lambda: "no replacement was launched")
    (replacement,) = aws.lane().find(None)
    assert (replacement.id != first.id, replacement.token, aws.lane().find(TOKEN)) == (True, TOKEN, [])

    with pytest.raises(CredentialsError, match=f"{replacement.id} in us-east-1 in place of a terminated instance"):
        aws.lane().describe(first)
    assert "spotRequests" not in aws.held()
    aws.scenario(policy=None)
    assert aws.lane().describe(first) is None
    destroy(aws)
    assert aws.held() == {}


@pytest.mark.slow
def test_an_interrupted_instance_keeps_its_disk_and_its_request_until_it_is_released(aws):
    aws.scenario(noticeSeconds=0, spotRestartSeconds=60)
    lane, claim = aws.lane(), aws.up(spot=True)
    aws.behind_our_back(claim.machine, "preempt")
    assert lane.why_stopped(lane.describe(claim.machine)) == "preempted"
    with pytest.raises(NoComputeAvailableError, match="only AWS can start it"):
        power.resume(lane, claim, cap_of(aws.order().settings), aws.caller)
    lane.delete_leftovers(TOKEN)
    assert aws.held().keys() == {"machines", "volumes", "securityGroups", "spotRequests"}
    release(lane, claim.machine, TOKEN, aws.caller)
    assert aws.held() == {}


@pytest.mark.slow
def test_a_resume_with_no_room_leaves_it_stopped(aws):
    lane, claim, cap = aws.lane(), aws.up(), cap_of(aws.order().settings)
    power.stop(lane, claim, aws.caller)
    aws.scenario(stock=[])
    with pytest.raises(NoComputeAvailableError, match="xlarge in stock"):
        power.resume(lane, claim, cap, aws.caller)
    aws.scenario({"operation": "StartInstances", "answer": "wrong_state", "times": 2})
    assert power.resume(lane, claim, cap, aws.caller).active
