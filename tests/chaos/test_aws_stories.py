"""More of AWS on the real engine than CI has time for."""

import pytest

from tests.support.aws_lane import ON_AWS, POLICY, held
from tests.support.desk import Desk
from tests.support.lifetimes import expires, turns_pass
from tests.support.making import did, write
from tests.support.runs import WRITE, pulled

pytestmark = pytest.mark.chaos

OWN_STACK = """
import pulumi
from components.machine import MachineArgs, machine_on
from gpuladder import Settings

settings = Settings(aws_profile="sandbox", aws_regions="us-east-2", aws_ssh_port={port}, owner="me", spot=True)
machine = machine_on("aws", "trainer", MachineArgs(settings=settings))
pulumi.export("host", machine.presence.apply(lambda presence: presence.address.host))
"""


@pytest.fixture(autouse=True)
def _held_to_the_policy(world):
    world.scenario(aws={"policy": POLICY})


def test_a_day_with_one_instance(world):
    world.configure(**ON_AWS)
    assert "the key may launch g6.xlarge" in world.cli("doctor", "156").text
    assert "aws_ondemand_l4_us-east-1" in world.cli("offers", "156").ok().text
    world.up().ok()
    world.ssh("echo mine >~/note").ok()
    world.cli("stop", "156").ok()
    before = expires(world)
    world.cli("extend", "156", "--days", "1").ok()
    assert (expires(world), len(world.calls("ModifyInstanceAttribute"))) == (before + 86400, 1)
    world.cli("resume", "156").ok()
    turns_pass(world)
    assert world.ssh("cat ~/note").ok().stdout == "mine\n"

    world.up(sshSourceRanges="127.0.0.0/8").ok()
    assert [rule["source"] for rule in held(world.box)["securityGroups"][0]["ingress"]] == ["127.0.0.0/8"]
    assert "issue-156" in world.cli("cost").ok().text
    world.cli("terminate", "156", "--yes").ok()
    assert held(world.box) == {}


def test_a_spot_run_with_no_store_brings_its_results_here_and_leaves_nothing(world):
    world.configure(spot="true", **ON_AWS)
    world.cli("run", "156", "--output", "out", "--", WRITE).ok()
    assert ("out/a.txt" in pulled(world), held(world.box)) == (True, {})


def test_an_engine_that_dies_in_the_middle_of_a_spot_launch_leaves_one_instance_which_is_adopted(world):
    slow = {"operation": "RunInstances", "applied": True, "answer": "drop", "delaySeconds": 5, "times": 1}
    world.scenario(aws={"policy": POLICY, "faults": [slow]})
    world.configure(spot="true", **ON_AWS)
    process = world.start_up(real=True)
    world.until(world.machines)
    world.kill(process, providers=True)
    first = world.machine()["id"]
    world.cli("provision", "156").ok()
    assert world.machine()["id"] == first
    world.destroy().ok()
    assert held(world.box) == {}


def test_an_orphan_is_listed_and_deleted_with_all_that_it_has(world):
    world.up(spot="true", **ON_AWS).ok()
    world.configure_team(awsProfile="sandbox")
    world.run("pulumi", "stack", "rm", "issue-156", "--force", "--yes").ok()
    assert world.machine()["id"] in world.cli("list").text
    world.cli("reap", "--delete", world.machine()["id"], "--yes").ok()
    assert held(world.box) == {}


def test_it_works_in_anybodys_stack(world):
    (world.project / "__main__.py").write_text(OWN_STACK.format(port=world.box.defaults["awsSshPort"]))
    world.configure()
    world.pulumi("up", "--yes").ok()
    assert world.outputs()["host"] == world.machine()["address"]
    world.pulumi("up", "--yes", "--expect-no-changes").ok()
    world.destroy().ok()
    assert held(world.box) == {}


def test_a_make_uses_a_cpu_instance_and_two_with_gpus_and_leaves_nothing(world):
    desk = Desk(world, **ON_AWS)
    jobs = """
    jobs:
      prepare: {gpu: none, code: [prepare.sh], run: sh prepare.sh, outputs: [data]}
      train:
        gpu: L4
        needs: [prepare]
        each: {LR: [1, 2]}
        machines: 2
        code: [train.sh]
        run: sh train.sh
        outputs: [out]
    """
    write(desk, jobs, prepare="mkdir data; echo words >data/a", train='mkdir out; echo "$LR $(cat data/a)" >out/model')
    assert set(did(desk.cli("make", "--json").ok()).values()) == {("run", "succeeded")}
    assert desk.result("train/LR=2/out/model") == "2 words\n"
    assert {call["body"]["InstanceType"][:2] for call in world.calls("RunInstances")} == {"c6", "g6"}
    assert held(world.box) == {}
