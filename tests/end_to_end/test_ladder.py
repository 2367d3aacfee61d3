"""Where a plain `pulumi up` lands, and what it refuses."""

import json

import pytest

from tests.support.world import CREATES, ON, STACK


def outcomes(world):
    return [(a["rung"], a["zone"], a["outcome"]) for a in world.outputs()["selection"]["attempts"]]


def test_open_gcp_wins_and_a_second_up_changes_nothing(world):
    world.configure(intent="lora-7b")
    world.finish(world.start_up(real=True)).ok()
    machine, outputs = world.machine(), world.outputs()
    assert (machine["lane"], machine["machineType"], machine["name"]) == ("gcp", "a2-ultragpu-1g", "epm-issue-156")
    assert [call["operation"] for call in world.calls(*CREATES)] == ["instances.insert"]
    assert (outputs["ready"], outputs["machineId"], outputs["commit"]) == (True, machine["id"], world.commit_of("main"))
    assert outputs["selection"].get("translatedIntent") is None
    assert world.ssh("uv run python train.py").ok().stdout == "training\n"
    steps = world.steps()
    assert steps == ["tools", "credentials", "checkout", "setup", "preflight"]

    world.pulumi("up", "--yes", "--skip-preview", "--expect-no-changes", real=True).ok()
    assert world.steps() == steps
    world.destroy(real=True).ok()
    world.assert_nothing_left()


@pytest.mark.slow
def test_the_one_zone_with_stock_is_found_and_destroy_copes_with_a_vanished_vm(world):
    world.scenario(gcp={"stock": ["us-central1-c/a2-ultragpu-1g/STANDARD"]})
    world.up(intent="lora-7b", bootstrap=False).ok()
    assert outcomes(world)[-2:] == [
        ("ondemand_a100_80", "us-central1-a", "no-capacity"),
        ("ondemand_a100_80", "us-central1-c", "claimed"),
    ]
    assert (world.machine()["zone"], world.outputs()["ready"]) == ("us-central1-c", False)
    world.vanish(world.machine())
    world.destroy().ok()
    world.assert_nothing_left()


def test_exhausted_gcp_falls_back_to_the_translated_intent_after_a_preview_that_costs_nothing(world):
    world.scenario("gcp-exhausted")
    world.configure(intent="capture-7b", repoAuth="deploy-key")
    preview = world.pulumi("preview").ok().text
    for expected in ("flexstart_a100_80", "$5.07", "$4.39", "translated to eval", "burn check passes", "0 of 8"):
        assert expected in preview
    assert world.calls(*CREATES) == []
    assert not list(world.box.home.rglob("attempts/*.json"))

    world.up().ok()
    machine, outputs = world.machine(), world.outputs()
    assert (machine["lane"], machine["gpuType"], machine["gpuCount"]) == ("runpod", "NVIDIA H100 80GB HBM3", 1)
    assert (outputs["selection"]["translatedIntent"], outputs["costPerHour"], outputs["ready"]) == ("eval", 4.39, True)
    assert {call["status"] for call in world.calls() if call["lane"] == "runpod"} == {200}

    # The deploy key is revoked even when its machine is gone.
    assert len(world.box.state()["deployKeys"]) == 1
    world.vanish(machine)
    world.destroy().ok()
    world.assert_nothing_left()


@pytest.mark.slow
def test_nothing_anywhere_is_a_table_and_the_attempt_cap_outlives_it(world):
    world.scenario(gcp={"stock": []}, runpod={"stock": []})
    # Five rungs a walk, so the second walk runs into the cap of 8.
    first = world.up(intent="capture-7b", spot=True).failed("NoComputeAvailableError", "Nothing is billing")
    assert ["rung", "zone", "outcome", "seconds", "detail"] in [line.split() for line in first.text.splitlines()]
    world.cli("provision", "--issue", "156").failed("attempt-cap", code=75)
    world.assert_nothing_left()

    world.scenario()
    inserts = len(world.calls("instances.insert"))
    world.up(bootstrap=False).ok()
    assert [outcome for _, _, outcome in outcomes(world)] == ["attempt-cap"] * 5 + ["skipped", "claimed"]
    assert len(world.calls("instances.insert")) == inserts
    assert (world.machine()["lane"], world.outputs()["selection"]["translatedIntent"]) == ("runpod", "eval")


@pytest.mark.slow
def test_teammates_pods_block_only_under_scope_all_and_are_never_waited_on(world):
    world.scenario("shared-account")
    theirs = world.seeded()
    refused = world.up(burnScope="all", waitMinutes=45).failed("BurnCapError", "$2,720.00", "team 2-pod-")
    assert "next pass" not in refused.text
    assert world.machines() == []

    world.configure(burnScope=None)
    said = world.cli("provision", "--issue", "156", "--no-bootstrap").ok().text
    assert said.count("warning: 80 pods of other people burn $2,720.00") == 1
    assert world.machine()["lane"] == "runpod"
    world.destroy().ok()
    assert (world.machines(), world.seeded()) == ([], theirs)


@pytest.mark.parametrize("listed_after", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_lost_reply_leaves_one_pod(world, listed_after):
    world.scenario("lost-reply")
    if listed_after:
        lost = {"operation": "podFindAndDeployOnDemand", "answer": "gateway_error", "times": 1, "applied": True}
        world.scenario(gcp={"stock": []}, runpod={"faults": [lost], "listDelaySeconds": listed_after})
    world.up(settleSeconds=20, bootstrap=not listed_after).ok()
    assert (world.outputs()["machineId"], len(world.steps())) == (world.machine()["id"], 0 if listed_after else 5)
    assert len(world.calls("podFindAndDeployOnDemand")) == 1


@pytest.mark.slow
def test_an_intent_with_no_translation_is_named_in_the_preview_and_in_the_error(world):
    world.scenario("gcp-exhausted")
    world.configure(intent="mine", intents={"mine": {"gcpMachineType": "a2-ultragpu-2g"}})
    assert "warning: There is no fallback to RunPod" in world.pulumi("preview").ok().text
    world.up().failed("NoComputeAvailableError", "runpodIntents.mine")
    world.up(runpodIntents={"mine": "eval-h100"}, bootstrap=False).ok()
    assert world.machine()["gpuCount"] == 2


slow = pytest.mark.slow
REFUSALS = [
    ("Dev_2", {}, {}, ["'Dev_2'", "lowercase letters"]),
    ("a" * 45, {"namePrefix": "machine-learning-"}, {}, ["62 characters", "namePrefix"]),
    (STACK, {"intent": "lora-8b"}, {}, ["lora-8b", "lora-7b, lora"]),
    (STACK, {"ttlDay": 1}, {}, ["`ttlDay`", "Did you mean 'ttlDays'"]),
    (STACK, {"cloudType": "any"}, {}, ["`cloudType`", "'ALL', 'SECURE' or 'COMMUNITY'"]),
    pytest.param(STACK, {"gpuType": "A100-40", "gpuCount": 3, "waitMinutes": 45}, {}, ["no rung to try"], marks=slow),
    (STACK, ON["runpod"], {"RUNPOD_API_KEY": None}, ["export RUNPOD_API_KEY"]),
    (STACK, {"gpuType": "NVIDIA H100 80GB HMB3"}, {}, ["Did you mean 'NVIDIA H100 80GB HBM3'"]),
    pytest.param(STACK, {}, {"RUNPOD_API_KEY": "wrong"}, ["401", "RUNPOD_API_KEY"], marks=slow),
    pytest.param(STACK, {}, {"GOOGLE_OAUTH_ACCESS_TOKEN": None}, ["gcloud auth"], marks=slow),
    pytest.param(STACK, {}, {"GITHUB_TOKEN": None}, ["export GITHUB_TOKEN"], marks=slow),
    pytest.param(STACK, {}, {"SSH_AUTH_SOCK": "gone.sock"}, ["unset SSH_AUTH_SOCK"], marks=slow),
    pytest.param(STACK, {"gcp:accessToken": "x"}, {}, ["GOOGLE_OAUTH_ACCESS_TOKEN"], marks=slow),
    pytest.param(STACK, {"lanes": ["runpod", "gcp"]}, {}, ["runpod last"], marks=slow),
    pytest.param(STACK, {"stopped": "true"}, {}, ["has no machine"], marks=slow),
]


@pytest.mark.parametrize(("stack", "settings", "env", "words"), REFUSALS)
def test_a_mistake_is_refused_with_its_fix_before_any_create(world, stack, settings, env, words):
    world.up(stack, env, **settings).failed(*words)
    assert world.calls(*CREATES) == []


STANDALONE = """
import pulumi
from components.machine import MachineArgs
from components.runpod_pod import RunPodPod
from gpuladder import Settings

settings = Settings(gpu_type="H200", owner="me", workspace="workspace", pod_start_command="start.sh")
pod = RunPodPod("pod", MachineArgs(settings=settings))
pulumi.export("port", pod.presence.apply(lambda presence: presence.address.port))
"""


@pytest.mark.slow
def test_a_pod_works_without_the_ladder(world):
    (world.project / "__main__.py").write_text(STANDALONE)
    world.configure()
    world.pulumi("up", "--yes").ok()
    first = world.machine()
    assert first["gpuType"] == "NVIDIA H200"
    assert "Placement" not in json.dumps(world.resources())
    world.pulumi("up", "--yes", "--expect-no-changes").ok()
    world.vanish(first)
    world.up().ok()
    assert world.machine()["id"] != first["id"]
    world.destroy().ok()
    world.assert_nothing_left()
