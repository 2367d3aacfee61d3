"""Results that are not saved keep their machine's disk, and `pull` gets them from it."""

import pytest

from tests.support.lifetimes import actions, expiry_passes
from tests.support.runs import WRITE, pulled, shared_folder, status, use
from tests.support.world import ON

pytestmark = pytest.mark.slow
RESULT = {"out/a.txt": "result\n"}


def until_stopped(world):
    world.until(lambda: world.machine()["status"] == "stopped")


def test_results_that_nobody_pulls_are_stopped_and_outlast_terminate_and_the_reaper(world):
    world.configure(graceMinutes=0.1, **ON["gcp"])
    world.cli("run", "156", "--detach", "--output", "out", "--ttl", "50s", "--", WRITE).ok()
    until_stopped(world)
    world.cli("terminate", "156", "--yes").failed("gpuladder pull 156", code=71)
    expiry_passes(world)
    assert actions(world.cli("reap", "--json").failed(code=71)) == {"issue-156": "guarded"}

    world.cli("pull", "156").ok()
    assert (pulled(world), world.machines()) == (RESULT, [])
    world.cli("reap").ok()
    world.assert_nothing_left()
    assert [status(world)[key] for key in ("state", "saved")] == ["succeeded", True]


def test_a_store_that_fails_leaves_a_stopped_machine_and_a_run_that_has_not_succeeded(world, bucket, flags):
    world.up(
        run=f"{WRITE}; {flags.waits_for('go')}", outputs="out", graceMinutes=0.1, **ON["runpod"], **use(world, bucket)
    ).ok()
    bucket.relay.cut()
    flags.set("go")
    until_stopped(world)
    bucket.relay.mend()
    said = status(world)
    assert (said["state"], said["exitCode"], said["saved"]) == ("failed", 0, False)
    assert (world.machine()["status"], bucket.keys("*/manifest.json")) == ("stopped", [])
    world.cli("run", "156", "--", "true").failed("only on its machine", code=71)
    world.cli("terminate", "156", "--yes").failed("gpuladder pull 156", code=71)
    world.scenario(runpod={"stock": []})
    world.cli("pull", "156").ok()
    assert pulled(world) == RESULT
    world.assert_nothing_left()


def test_a_failing_guard_keeps_the_machine_of_a_run_that_is_saved(world):
    world.configure(guard="false", **ON["runpod"], **shared_folder(world))
    assert "still bills" in world.cli("run", "156", "--output", "out", "--", WRITE).ok().text
    assert (pulled(world), world.machine()["status"]) == (RESULT, "stopped")


def test_terminate_saves_a_live_run_first(world):
    world.up(run=f"{WRITE}; sleep 900", outputs="out", **ON["runpod"], **shared_folder(world)).ok()
    world.cli("terminate", "156", "--yes").ok()
    world.assert_nothing_left()
    world.cli("pull", "156").ok()
    assert (pulled(world), status(world)["state"]) == (RESULT, "cancelled")


def test_a_job_that_has_ended_gives_its_results_from_the_scratch_folder(world, cluster, on_cluster):
    world.up(lanes="slurm", intent="lora-7b", run=WRITE, outputs="out", graceMinutes=0.15, **on_cluster).ok()
    world.until(lambda: cluster.queue() == [])
    world.cli("wait", "156").ok()
    assert pulled(world) == RESULT
