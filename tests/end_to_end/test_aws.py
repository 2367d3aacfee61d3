"""AWS on the real engine, with no more permissions than the policy gives."""

import pytest

from tests.support.aws_lane import ON_AWS, POLICY, held
from tests.support.lifetimes import actions, overdue
from tests.support.runs import manifest, pulled, shared_folder
from tests.support.world import SECOND

pytestmark = pytest.mark.slow


def test_a_spot_run_saves_at_the_notice_and_is_recovered_though_ec2_restarts_its_instance(world, flags):
    world.scenario(aws={"policy": POLICY, "noticeSeconds": 5, "spotRestartSeconds": 0})
    saves = "mkdir -p ckpt; trap 'echo at the notice >ckpt/state; exit 0' TERM"
    first_attempt = f"if [ $GPULADDER_ATTEMPT = 1 ]; then {saves}; {flags.sets('up')}; sleep 900 & wait; fi"
    line = f"{flags.count}; {first_attempt}; mkdir out; cp ckpt/state out"
    world.up(run=line, outputs="out", checkpoints="ckpt", spot="true", **ON_AWS, **shared_folder(world)).ok()
    assert world.outputs()["rung"] == "aws_spot_l4_us-east-1"
    waiting = world.start("gpuladder", "wait", "156")
    flags.until("up")
    world.behind_our_back(world.machine(), "preempt")

    world.finish(waiting).ok()
    assert (pulled(world), flags.starts()) == ({"out/state": "at the notice\n"}, [1, 2])
    assert manifest(world)["machine"]["rung"] == "aws_ondemand_l4_us-east-1"
    assert (world.calls("StartInstances"), held(world.box)) == ([], {})


def test_an_instance_powers_itself_off_and_reap_deletes_it_in_a_region_that_the_settings_have_dropped(world):
    world.scenario(aws={"policy": POLICY, "stock": ["us-west-2b/*"]})
    world.up(ttlDays=SECOND, guard="true", gpu="none", **ON_AWS | {"awsRegions": "us-east-1,us-west-2"}).ok()
    assert (world.machine()["zone"], world.machine()["instanceType"]) == ("us-west-2b", "c6i.large")
    overdue(world)
    world.until(lambda: world.machine()["status"] == "stopped")

    world.configure(awsRegions="eu-west-1")
    assert "$24" in world.cli("list").ok().text
    assert actions(world.cli("reap", "--json").ok()) == {"issue-156": "destroyed"}
    assert (world.calls("StartInstances"), held(world.box)) == ([], {})
