"""One gate before every stop and delete, and none at all in `up`."""

import base64
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.lifetimes import (
    actions,
    fresh_clone,
    overdue,
    remove_from_state,
    stack_file,
    turns_pass,
    up_replacing,
    urn_of,
)
from tests.support.world import CREATES, ON, SECOND

pytestmark = pytest.mark.slow


def lose_the_state(world):
    shutil.rmtree(world.box.root / "state" / ".pulumi")


def cut_short(*paths):
    for path in paths:
        path.write_bytes(path.read_bytes()[:16384])


def test_up_deletes_no_pod_whichever_resource_is_replaced_or_dropped(world):
    """test_shared_vm.py replaces the resources of a machine that has been bootstrapped."""
    world.up(bootstrap=False, **ON["runpod"]).ok()
    world.ssh("touch work").ok()
    for replaced in ("Pod", "Deadline"):
        up_replacing(world, urn_of(world, replaced)).ok()
    up_replacing(world, urn_of(world, "pulumi-python"))
    for urn in (urn_of(world, "Lease"), "**"):
        up_replacing(world, urn).failed("already has epm-issue-156")
    world.up().ok()
    world.ssh("test -e work").ok()
    assert len(world.calls(*CREATES)) == 1

    program = world.project / "__main__.py"
    usual = program.read_text()
    program.write_text("from gpuladder.engine.program import *\nfail_quietly_when_interrupted()\n")
    world.up().failed("`up` never deletes a machine")
    assert Path(world.machine()["home"], "work").exists()
    program.write_text(usual)
    world.destroy().failed("Its work cannot be saved", "`gpuladder provision` restores")
    world.cli("provision", "156", "--no-bootstrap").ok()
    world.destroy().ok()
    world.assert_nothing_left()


def test_a_machine_whose_placement_was_removed_is_kept_though_it_has_failed_or_no_longer_fits(world):
    world.up(runpodApi="rest", bootstrap=False, **ON["runpod"]).ok()
    work = shlex.quote(f"{world.machine()['workspace']}/work")
    world.ssh(f"touch {work}").ok()
    remove_from_state(world, "Placement")
    world.up(gpuCount=2).failed("It may hold work")
    world.behind_our_back(world.machine(), "fail")
    world.up(gpuCount=None).failed("has failed", "still bills")
    world.cli("resume", "156").ok()
    world.ssh(f"test -e {work}").ok()


def test_a_journal_that_has_missed_a_run_vouches_for_no_machine(world):
    """This computer's journal ends with an `up` that found nothing in stock, and so handed nothing over."""
    world.scenario(runpod={"stock": []})
    world.up(bootstrap=False, **ON["runpod"]).failed()
    world.scenario()
    world.up(env={"XDG_STATE_HOME": str(world.box.root / "another computer")}).ok()
    machine, creates = world.machine()["id"], len(world.calls(*CREATES))
    remove_from_state(world, "Placement")
    world.up(gpuCount=2).failed("It may hold work")
    assert (world.machine()["id"], len(world.calls(*CREATES))) == (machine, creates)


@pytest.mark.parametrize("lane", ["gcp", "slurm"])
def test_with_the_state_lost_the_owners_machine_is_found_and_adopted_or_deleted(request, world, lane):
    on_slurm = lane == "slurm"
    settings = request.getfixturevalue("on_cluster") | {"intent": "lora-7b"} if on_slurm else {"bootstrap": False}
    machines = request.getfixturevalue("cluster").queue if on_slurm else world.machines
    provision = ["provision", "156", *([] if on_slurm else ["--no-bootstrap"])]
    world.up(lanes=lane, owner="Ada.Lovelace", guard="true", **settings).ok()
    world.ssh("touch work").ok()
    machine = world.outputs()["machineId"]

    lose_the_state(world)
    world.cli(*provision).failed(f"provision 156 --adopt {machine}", f"reap --delete {machine}", code=78)
    world.configure(guard=None)
    assert "drops the guard" in world.cli(*provision, "--adopt", machine).ok().text
    world.ssh("test -e work").ok()
    assert [held["id"] for held in machines()] == [machine]

    lose_the_state(world)
    world.cli(*provision).failed(code=78)
    world.cli("reap", "--delete", machine, "--yes").ok()
    assert machines() == []


def test_a_state_that_was_cut_short_is_restored_and_with_its_copies_cut_too_its_pod_is_adopted_or_deleted(world):
    def assert_ready():
        assert (world.outputs()["machineId"], world.machine()["id"]) == (machine, machine)
        assert world.outputs()["ready"] is True

    world.up(owner="Ada.Lovelace", guard="true", **ON["runpod"]).ok()
    world.ssh("touch work").ok()
    machine = world.machine()["id"]
    cut_short(world.checkpoint())
    assert "has been restored" in world.cli("list").ok().text
    world.up().ok()
    assert_ready()

    cut_short(*(world.box.root / "state").rglob("issue-156*.json*"))
    world.cli("provision", "156").failed("its stack is lost")
    for command in ("provision", "provision --dry-run", "doctor", "terminate --yes"):
        said = world.cli(*command.split(), "156")
        said.failed(f"provision 156 --adopt {machine}", f"reap --delete {machine}", code=78)
    world.cli("provision", "156", "--adopt", "another").failed("No lane shows", code=68)
    elsewhere = {"XDG_STATE_HOME": str(world.box.root / "another computer")}
    world.cli("provision", "156", "--adopt", machine, env=elsewhere).failed("has no copy", code=78)
    world.configure(guard=None)
    assert "drops the guard" in world.cli("provision", "156", "--adopt", machine).ok().text
    assert_ready()
    world.ssh("test -e work").ok()

    lose_the_state(world)
    world.cli("provision", "156").failed(code=78)
    world.cli("reap", "--delete", machine, "--yes").ok()
    assert world.machines() == []


def test_a_guard_that_hangs_has_failed_for_terminate_and_for_the_watchdog_which_keeps_the_disk(world):
    # Anywhere else in the checkout the file would be work, which alone keeps the machine.
    guard = """echo "$HF_TOKEN" >".git/it's run"\ntrap '' TERM; sleep 900"""
    world.up(ttlDays=SECOND, guard=guard, guardMinutes=0.1, **ON["runpod"]).ok()
    world.cli("terminate", "156", "--yes").failed("time limit of 6 s", code=71)
    (sign := world.checkout() / ".git" / "it's run").unlink()
    overdue(world)
    world.until(lambda: world.machine()["status"] == "stopped")
    assert sign.read_text() == "hf_sandbox_sample_token\n"


@pytest.mark.parametrize("bootstrap", [True, False])
def test_a_session_is_use_after_a_restart_and_on_a_bare_machine(world, bootstrap):
    world.scenario(machines={"gpuUtilization": 90})
    world.up(idleMinutes=2 / 60, bootstrap=bootstrap, **ON["runpod"]).ok()
    world.behind_our_back(world.machine(), "restart")
    session = world.start("gpuladder", "ssh", "156", "--", "echo in $HF_TOKEN; cat")
    assert session.stdout.readline() == ("in hf_sandbox_sample_token\n" if bootstrap else "in\n")
    world.scenario()
    turns_pass(world, 6)
    assert world.machine()["status"] == "running"
    world.finish(session).ok()
    world.until(lambda: world.machine()["status"] == "stopped")


def test_a_secret_guard_stays_secret_and_the_reaper_passes_it_after_a_restart_with_one_that_was_never_applied(world):
    guard = 'test -n "$HF_TOKEN" || upload --token hunter2hunter2'
    world.configure(ttlDays=SECOND, **ON["runpod"])
    world.pulumi("config", "set", "--secret", "guard", guard).ok()
    for run in (world.up, world.refresh):
        run().ok()
        state = world.checkpoint().read_text()
        assert [form for form in ("hunter2hunter2", base64.b64encode(guard.encode()).decode()) if form in state] == []

    # This clone has no .env, and its only guard is in a merge conflict.
    clone = fresh_clone(world)
    conflict = "<<<<<<< HEAD\n  gpuladder:guard: test -e saved\n=======\n>>>>>>> theirs\n"
    (clone["cwd"] / stack_file(world).name).write_text(f"config:\n  gpuladder:lanes: runpod\n{conflict}")
    world.cli("terminate", "156", "--yes", **clone).failed("untouched", code=71)
    world.ssh("touch saved").ok()
    world.behind_our_back(world.machine(), "restart")
    world.a_second_passes()
    assert actions(world.cli("reap", "--json", **clone).ok()) == {"issue-156": "destroyed"}
    assert not [item for item in world.resources() if item["type"].endswith(":Lease")]


@pytest.mark.parametrize("env", [{}, {"PULUMI_CONFIG_PASSPHRASE": "forgotten"}], ids=["by the engine", "directly"])
def test_an_extension_fails_once_the_reapers_delete_is_on_its_way(world, env):
    world.up(ttlDays=SECOND, bootstrap=False, **ON["runpod"]).ok()
    world.scenario(runpod={"faults": [{"operation": "podTerminate", "delaySeconds": 300}]})
    reaper = world.start("gpuladder", "reap", env=env)
    world.until(lambda: world.calls("podTerminate"))
    world.cli("extend", "156").failed("is locked", code=73)
    world.scenario()
    world.finish(reaper).ok()
    world.assert_nothing_left()
