"""The SLURM lane, against real slurmctld and slurmd behind OpenSSH."""

import pytest

from tests.support.world import SECOND

slow = pytest.mark.slow


def ours(cluster):
    return [job for job in cluster.queue() if job["name"] != "foreign"]


def attempt(world):
    return next(a for a in world.outputs()["selection"]["attempts"] if a["rung"] == "slurm_uni")


def dotfiles(cluster):
    return {path: path.read_bytes() for path in cluster.home.rglob("*") if path.is_file()}


@slow
def test_dry_gcp_lands_inside_an_allocation_that_is_extended_within_its_limit_and_guarded(world, cluster, on_cluster):
    world.scenario("gcp-exhausted")
    before = dotfiles(cluster)
    world.up(intent="eval-h100", ref="feature", guard="test -e saved", **on_cluster).ok()
    (job,), outputs = ours(cluster), world.outputs()
    assert (outputs["lane"], outputs["machineId"], outputs["ready"]) == ("slurm", job["id"], True)
    assert outputs["commit"] == world.commit_of("feature")
    assert job["time_limit"] == "2-00:00:00"
    assert world.machines() == []

    inside = world.cli("ssh", "156", "--", "echo $SLURM_JOB_ID; nvidia-smi -L | wc -l; uv run python train.py").ok()
    assert inside.stdout.split()[:3] == [job["id"], "2", "training"]
    assert dotfiles(cluster) == before
    (listed,) = world.cli("list", "--json").ok().json()["machines"]
    assert (listed["lane"], listed["gpuCount"], listed["state"]) == ("slurm", 2, "running")
    world.cli("stop", "156").failed("cannot be stopped", code=78)
    assert "partition gpu" in world.cli("doctor", "156").ok().text
    world.cli("health", "156").ok()

    # One empty answer is not "gone".
    cluster.fault("squeue", "empty")
    world.pulumi("up", "--yes", "--skip-preview", "--expect-no-changes").ok()
    world.cli("extend", "156", "--days", "0.5").ok()
    world.cli("extend", "156", "--days", "1").failed("slurm itself ends it")

    world.destroy().failed("The guard failed")
    world.destroy(env={"GPULADDER_SKIP_GUARD": "true"}).ok()
    assert cluster.queue() == []
    (workspace,) = cluster.scratch.iterdir()
    assert (workspace / "sample" / "train.py").exists()
    assert not list(workspace.glob(".home-*"))


@slow
def test_a_busy_cluster_is_left_with_an_empty_queue_though_the_job_starts_during_the_cancel(world, cluster, on_cluster):
    cluster.occupy()
    cluster.fault("scancel", "start_first")
    on_cluster["clusters"][0]["queueMinutes"] = 0.03
    world.up(lanes="slurm,runpod", bootstrap=False, **on_cluster).ok()
    assert (world.outputs()["lane"], attempt(world)["outcome"]) == ("runpod", "queue-timeout")
    assert ours(cluster) == []


@slow
def test_a_login_that_is_of_no_use_skips_the_rung_and_blocks_no_destroy(world, cluster, on_cluster):
    with cluster.login_down():
        world.up(lanes="slurm,runpod", bootstrap=False, **on_cluster).ok()
        assert world.outputs()["lane"] == "runpod"
        assert "no SSH at" in attempt(world)["detail"]
        world.cli("doctor", "156").failed("no SSH at")
        world.destroy().ok()
    world.assert_nothing_left()
    with cluster.no_shell():
        world.cli("doctor", "156").failed("allows no shell")


@slow
def test_an_expired_job_is_reaped_after_its_guard(world, cluster, on_cluster):
    world.up(lanes="slurm", guard="test -e saved", **on_cluster | {"ttlDays": SECOND}).ok()
    assert "guarded" in world.cli("reap").failed(code=71).text
    world.ssh("touch saved").ok()
    assert "destroyed" in world.cli("reap").ok().text
    assert cluster.queue() == []


@slow
def test_the_watchdog_ends_an_expired_job_and_the_next_one_finds_the_work(world, cluster, on_cluster):
    """Through a login node that is pinned by its RSA key."""
    on_cluster["clusters"][0]["hostKey"] = cluster.rsa_host_key
    world.up(lanes="slurm", **on_cluster | {"ttlDays": SECOND}).ok()
    world.ssh("echo mine >notes; sed -i 's/ 600 / 0 /' ../.gpuladder/terms").ok()
    world.until(lambda: cluster.queue() == [])
    world.up(ttlDays=1).ok()
    assert world.ssh("test -e train.py && cat notes").ok().stdout == "mine\n"
