"""What `up` and `destroy` do with a machine that is gone, stopped, broken or someone else's."""

import shutil

import pytest

from sandbox.world import OTHER_RUNPOD_KEY, ROTATED_RUNPOD_KEY
from tests.support.runs import WRITE, pulled
from tests.support.world import CREATES, ON, SECOND, STACK


@pytest.mark.slow
def test_a_vanished_machine_is_said_to_be_gone_and_is_claimed_anew_after_a_failed_walk_or_on_another_lane(world):
    """On GCP, whose machine has the most resources that depend on it."""

    def vanish():
        world.vanish(machine := world.machine())
        return machine["id"]

    def fail_a_walk():
        world.scenario(gcp={"stock": []}, runpod={"stock": []})
        world.up().failed("NoComputeAvailableError")
        world.scenario()

    def assert_replaced(old):
        assert world.outputs()["machineId"] == world.machine()["id"] != old
        assert len(world.steps()) == 5
        world.ssh("test -e train.py").ok()

    world.up(gcpAttemptsPerDay=30).ok()
    first = vanish()
    (row,) = world.cli("list", "--json").ok().json()["machines"]
    assert (row["name"], row["state"], row["costPerHour"]) == ("epm-issue-156", "gone", 0)
    assert world.cli("list").ok().stdout.splitlines()[1].split()[:3] == ["epm-issue-156", "gcp", "gone"]
    assert world.cli("health", "--json").failed(code=68).json()["machines"][0]["state"] == "gone"
    world.cli("extend", "156").failed("is gone", code=68)
    fail_a_walk()
    world.pulumi("up", "--yes").ok()
    assert_replaced(first)

    # The same once a refresh has taken the machine out of the state.
    second = vanish()
    assert "is gone, so the stack is not ready" in world.refresh().ok().text
    assert world.cli("refresh", "156", "--json").ok().json()["state"] == "gone"
    assert world.outputs()["ready"] is False
    fail_a_walk()
    world.pulumi("preview").ok()
    assert world.cli("provision", "156", "--json").ok().json()["ready"] is True
    assert_replaced(second)

    before, third = world.outputs(), vanish()
    world.scenario("gcp-exhausted")
    world.up().ok()
    after = world.outputs()
    assert (before["lane"], after["lane"], after["ready"]) == ("gcp", "runpod", True)
    assert (after["expiresAt"] > before["expiresAt"], world.box.state()["firewalls"]) == (True, [])
    assert_replaced(third)
    world.destroy().ok()
    world.assert_nothing_left()


@pytest.mark.slow
def test_an_idle_stop_strands_nothing_and_lasts_until_stopped_is_false_and_there_is_room(world):
    in_use = {"gpuUtilization": 90}
    world.scenario(machines=in_use)
    world.up(idleMinutes=2 / 60, **ON["runpod"]).ok()
    world.ssh(WRITE).ok()
    world.scenario()
    world.until(lambda: world.machine()["status"] == "stopped")
    world.up().ok()
    assert (world.machine()["status"], world.outputs()["ready"], world.outputs()["ssh"]) == ("stopped", False, "")

    world.scenario(runpod={"stock": []})
    world.cli("resume", "156").failed("not enough free GPUs", "stays stopped with its disk", code=75)
    world.cli("pull", "156", "out").ok()
    assert (pulled(world), world.machine()["status"]) == ({"out/a.txt": "result\n"}, "stopped")
    world.scenario(runpod={"pods": [{"name": "pod-7", "costPerHr": 118}]})
    world.cli("resume", "156").failed("pod-7 $118.00", code=75)
    assert (world.machine()["status"], len(world.calls(*CREATES))) == ("stopped", 1)

    world.scenario(machines=in_use)
    world.up(stopped="false", burnCap=200).ok()
    assert world.outputs()["ready"] is True
    world.ssh("uv --version").ok()
    world.up(stopped="true").ok()
    assert world.machine()["status"] == "stopped"


@pytest.mark.slow
def test_up_refuses_rather_than_trust_a_changed_host_key_or_replace_or_forget_a_machine(world):
    world.up(intent="ft-7b", **ON["runpod"]).ok()
    (pod,) = (it["outputs"] for it in world.resources() if it["type"].endswith(":Pod"))
    pinned, state = pod["presence"]["address"]["hostKey"], world.checkpoint()
    another = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl"
    state.write_text(state.read_text().replace(pinned, another))
    world.up().failed("not the one that was pinned")
    world.cli("ssh", "156", "--", "true").failed("not the one that was pinned", code=68)
    state.write_text(state.read_text().replace(another, pinned))

    machine = world.machine()["id"]
    world.up(gpuCount=8, volumeGb=500).failed("would need a new machine", "`volumeGb` was 200", "8 x H100")
    (world.project / f"Pulumi.{STACK}.yaml").unlink()
    world.finish(world.start_up()).failed("pulumi config refresh")
    assert world.machine()["id"] == machine

    world.destroy(env={"RUNPOD_API_KEY": OTHER_RUNPOD_KEY}).failed("may still bill", "that account's key")
    assert world.machine()["id"] == machine
    world.destroy(env={"RUNPOD_API_KEY": ROTATED_RUNPOD_KEY}).ok()
    world.assert_nothing_left()


@pytest.mark.slow
def test_a_lane_that_cannot_be_asked_is_never_taken_for_empty(world):
    down = {"faults": [{"operation": "*", "answer": "server_error"}]}
    world.scenario(gcp=down)
    world.up(bootstrap=False).ok()
    assert world.outputs()["selection"]["attempts"][0]["outcome"] == "down"

    world.scenario(runpod={"faults": [{"operation": "*", "answer": "gateway_error"}]})
    world.up().failed("HTTP 502")
    world.refresh().failed("HTTP 502")
    assert len(world.calls(*CREATES)) == 1

    world.scenario(gcp=down)
    world.destroy().failed("gcp:sandbox-project", "GPULADDER_ASSUME_EMPTY")
    assert world.machines() == []
    assert any(resource["type"].endswith("Lease") for resource in world.resources())
    world.destroy(env={"GPULADDER_ASSUME_EMPTY": "gcp:sandbox-project"}).ok()


@pytest.mark.slow
def test_a_pod_with_no_ssh_is_deleted_and_the_walk_goes_on(world):
    world.scenario(runpod={"badHosts": 1})
    world.up(bootMinutes=0.2, **ON["runpod"]).ok()
    assert [attempt["outcome"] for attempt in world.outputs()["selection"]["attempts"]] == ["bad-host", "claimed"]
    changes = [call["operation"] for call in world.calls(*CREATES, "podTerminate")]
    assert changes == ["podFindAndDeployOnDemand", "podTerminate", "podFindAndDeployOnDemand"]
    assert world.machine()["id"] == world.outputs()["machineId"]


@pytest.mark.slow
def test_a_pod_that_vanishes_ends_the_wait_and_two_bad_hosts_end_the_walk(world):
    world.scenario(runpod={"badHosts": 5})
    world.configure(**ON["runpod"])
    process = world.start_up()
    for count in (1, 2):
        world.until(lambda count=count: len(world.calls(*CREATES)) == count and world.machines())
        world.vanish(world.machine())
    world.finish(process).failed("vanished before SSH answered", "Nothing is billing")
    assert (world.machines(), len(world.calls(*CREATES))) == ([], 2)


@pytest.mark.slow
def test_a_read_of_the_vm_that_fails_after_the_last_step_leaves_no_ready(world):
    late = {"operation": "instances.get", "caller": "plugin", "answer": "permission", "delaySeconds": 300}
    world.scenario(gcp={"faults": [late]})
    world.configure()
    process = world.start_up()
    world.until(lambda: any(r["urn"].endswith("-preflight") for r in world.resources()))
    world.scenario()
    assert world.finish(process).code != 0
    assert "ready" not in world.outputs()


@pytest.mark.slow
def test_a_vm_shuts_others_out_despite_the_default_networks_rule_and_is_kept_until_we_are_let_in(world):
    world.scenario(gcp={"defaultAllowSsh": True})
    world.up(sshSourceRanges="192.0.2.0/24", bootMinutes=0.07).failed("sshSourceRanges", "still bills")
    machine = world.machine()["id"]
    # With the network's rule gone, the way in takes both our denial lifted and our own rule changed.
    world.scenario()
    world.up(sshSourceRanges="127.0.0.1", bootMinutes=None).ok()
    assert (world.outputs()["machineId"], world.outputs()["ready"]) == (machine, True)
    world.ssh("true").ok()
    world.destroy().ok()
    world.assert_nothing_left()


@pytest.mark.slow
def test_two_owners_on_one_issue_never_touch_each_others_machine(world):
    """On GCP, where two machines cannot even have one name."""
    world.up(owner="first", bootstrap=False, **ON["gcp"]).ok()
    theirs = world.machine()["id"]
    world.up(owner="second").failed("belongs to 'first'")
    world.cli("terminate", "156", "--yes").failed("belongs to 'first'", code=78)

    other, state = world.box.root / "other", world.box.root / "other-state"
    shutil.copytree(world.project, other, symlinks=True, ignore=shutil.ignore_patterns(f"Pulumi.{STACK}.yaml"))
    state.mkdir()
    second = {"cwd": other, "env": {"PULUMI_BACKEND_URL": f"file://{state}", "LOGNAME": "second"}}
    world.cli("provision", "156", "--no-bootstrap", **second).ok()
    assert [machine["lane"] for machine in world.machines()] == ["gcp", "gcp"]
    world.cli("terminate", "156", "--yes", **second).ok()
    assert (world.machine()["id"], world.machine()["status"]) == (theirs, "running")


@pytest.mark.slow
def test_graphql_retiring_strands_no_pod_and_one_that_rest_shows_in_error_is_restarted_by_its_extension(world):
    world.up(bootstrap=False, **ON["runpod"]).ok()
    world.scenario(runpod={"faults": [{"operation": "*", "answer": "graphql_retired"}]})
    world.refresh().ok()
    assert any(resource["type"].endswith(":Pod") for resource in world.resources())
    world.destroy().ok()
    assert world.machines() == []

    world.configure(bootstrap=None, ttlDays=SECOND)
    assert world.cli("provision", "156").ok().text.count("retired its GraphQL API") == 1
    assert (len(world.calls("createPod")), world.outputs()["ready"]) == (1, True)

    # Only REST has a status for a pod in error. This one has also expired, and bills at its full price.
    world.a_second_passes()
    world.ssh("touch work").ok()
    world.behind_our_back(world.machine(), "fail")
    (row,) = world.cli("list", "--json").ok().json()["machines"]
    assert (row["state"], row["costPerHour"]) == ("failed", 4.39)
    world.cli("stop", "156").failed("still bills", code=68)
    world.cli("resume", "156").failed("gpuladder extend 156", code=78)
    world.cli("extend", "156").ok()
    assert world.ssh("ls work; echo $HF_TOKEN").ok().stdout == "work\nhf_sandbox_sample_token\n"
