"""The walk past a real cluster that gives no job, without the engine."""

import pytest

from gpuladder.core.errors import NoComputeAvailableError
from gpuladder.core.walk import Walk
from gpuladder.lanes.opened import Lanes
from gpuladder.local.caller import caller_here

pytestmark = pytest.mark.slow


def walk(cloud, cluster, queue_minutes=10, **config):
    entry = cluster.settings() | {"queueMinutes": queue_minutes}
    order, caller = cloud.order(clusters=[entry], lanes="slurm", ttlDays=1, **config), caller_here()
    return Walk(order, Lanes(caller), caller, cloud.ledger, cloud.journal).run()


def test_what_the_cluster_can_never_give_is_not_queued_for(cloud, cluster):
    with pytest.raises(NoComputeAvailableError, match="configuration"):
        walk(cloud, cluster, gpuCount=8)
    assert cluster.queue() == []


def test_a_job_that_is_still_pending_after_the_wait_is_cancelled(cloud, cluster):
    foreign = cluster.occupy()
    with pytest.raises(NoComputeAvailableError, match="queue-timeout"):
        walk(cloud, cluster, queue_minutes=0.03)
    assert [job["id"] for job in cluster.queue()] == [foreign]


def test_a_key_that_allows_no_shell_is_a_missed_rung(cloud, cluster):
    with cluster.no_shell(), pytest.raises(NoComputeAvailableError, match="allows no shell"):
        walk(cloud, cluster)


def test_a_cluster_that_cannot_run_the_image_is_not_queued_for(cloud, cluster):
    with pytest.raises(NoComputeAvailableError, match="neither Apptainer nor Pyxis"):
        walk(cloud, cluster, image="lab/tiny:1")
    assert "sbatch" not in cluster.calls()
