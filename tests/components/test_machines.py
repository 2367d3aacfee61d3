import json

import pulumi
import pytest

from components.gcp_instance import GcpInstance
from components.machine import MachineArgs, machine_on
from components.runpod_pod import RunPodPod
from components.slurm_job import SlurmJob
from gpuladder.core.errors import SettingsError
from tests.support.fakes import DAY, TOKEN, settings_for

LANES = {"runpod": (RunPodPod, "Pod"), "gcp": (GcpInstance, "Vm"), "slurm": (SlurmJob, "Job")}


def declare(engine, lane, **config):
    def program():
        key = pulumi.Output.secret(engine.private_key)
        args = MachineArgs(settings=settings_for(**config), claim=engine.claim, private_key=key)
        return LANES[lane][0]("machine", args).presence.apply(lambda presence: presence.address.port)

    return engine.run(program)


@pytest.mark.parametrize("lane", LANES)
def test_a_component_runs_the_claimed_machine_and_rents_none(engine, lane):
    component, kind = LANES[lane]
    engine.place(lane)
    assert declare(engine, lane, stopped=False, burnCap=40) == 40022
    resource = engine.one(kind)
    assert (resource.parent, resource.inputs["claim"]) == (component.__name__, engine.claim.dump())
    assert (resource.inputs["power"]["stopped"], resource.inputs["power"]["cap"]["dollars"]) == (False, 40)
    assert "privateKey" in resource.secret_inputs & resource.secret_outputs
    assert engine.all("Lease") == []


def test_an_extension_or_a_guard_changes_only_the_deadline(engine):
    declare(engine, "runpod")
    before = engine.one("Pod").inputs
    declare(engine, "runpod", ttlDays=5, guard="test -e uploaded")
    deadline = engine.one("Deadline")
    assert engine.one("Pod").inputs == before
    assert deadline.inputs["terms"]["expires"] == engine.claim.marker.claimed + 5 * DAY
    assert (deadline.inputs["guard"], "guard" in deadline.secret_inputs) == ("test -e uploaded", True)


def test_a_setting_that_needs_a_new_machine_declares_no_machine(engine):
    with pytest.raises(SettingsError, match="new machine"):
        declare(engine, "runpod", gpuCount=8)
    assert engine.all("Pod") == []


def test_a_pod_without_a_claim_is_rented_on_runpod_alone_under_a_lease_of_its_own(engine):
    def program():
        return RunPodPod("pod", MachineArgs(settings=settings_for())).claim.apply(lambda claim: claim.machine.id)

    assert engine.run(program) == engine.claim.machine.id
    pod = engine.one("Pod")
    assert "Lease/pod-lease" in pod.after
    assert pod.inputs["lease"]["token"] == TOKEN
    assert "claim" not in pod.inputs
    assert [rung["lane"] for rung in json.loads(pod.inputs["request"])["rungs"]] == ["runpod"]


def test_a_firewall_opens_ssh_to_this_vm_alone_before_any_login(engine):
    engine.place("gcp", gcpNetwork="lab")
    declare(engine, "gcp", sshSourceRanges="192.0.2.0/24")
    firewall, denial = sorted(engine.all("Firewall"), key=lambda rule: "denies" in rule.inputs)
    assert (denial.inputs["priority"], denial.inputs["targetTags"]) == (0, firewall.inputs["targetTags"])
    assert {"0.0.0.0/1", "192.0.3.0/24"} < set(denial.inputs["sourceRanges"])
    assert firewall.inputs["allows"] == [{"protocol": "tcp", "ports": ["22"]}]
    assert firewall.inputs["sourceRanges"] == ["192.0.2.0/24"]
    assert firewall.inputs["targetTags"] == [f"gpuladder-{TOKEN}"]
    assert firewall.inputs["network"] == "projects/demo/global/networks/lab"
    assert f"Firewall/{firewall.name}" in engine.one("Vm").after


def test_in_a_shared_vpc_the_firewall_rule_is_the_host_projects(engine):
    engine.place("gcp", gcpNetwork="projects/host/global/networks/lab")
    declare(engine, "gcp")
    rule = engine.one("Firewall").inputs
    assert (rule["project"], rule["network"]) == ("host", "projects/host/global/networks/lab")


def test_a_vm_is_read_and_never_created_or_imported_by_pulumi_gcp(engine):
    engine.place("gcp")
    declare(engine, "gcp")
    instance = engine.one("Instance")
    assert instance.inputs["id"] == "projects/demo/zones/us-central1-a/instances/epm-issue-156"
    assert type(engine.requests[instance.name, "gcp:compute/instance:Instance"]).__name__ == "ReadResourceRequest"


@pytest.mark.parametrize(("lane", "config"), [(" AWS", {"awsProfile": "lab"}), ("vast", {"useVast": "true"})])
def test_any_lane_gives_a_bare_machine_under_a_lease_of_its_own(engine, lane, config):
    engine.run(lambda: machine_on(lane, "gpu", MachineArgs(settings=settings_for(**config))).claim)
    request = json.loads(engine.one("Lease").inputs["request"])
    assert {site["lane"] for site in request["sites"]} == {lane.strip().lower()}
    assert engine.one("Machine").inputs["power"].get("sshRanges") == (["0.0.0.0/0"] if "awsProfile" in config else None)


def test_a_lane_that_does_not_exist_is_refused_with_the_choices(engine):
    with pytest.raises(pulumi.RunError, match=r"no lane 'lambda'.*aws"):
        machine_on("lambda", "gpu", MachineArgs(settings=settings_for()))
