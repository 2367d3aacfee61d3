import pytest

from tests.support import cluster as slurm
from tests.support.sshd import REMEDY, require, which
from tests.support.world import open_world


@pytest.fixture
def world():
    with open_world() as opened:
        yield opened


@pytest.fixture
def git_lfs():
    require(None if which("git-lfs") else f"Install git-lfs, or {REMEDY}.")


@pytest.fixture(scope="session")
def running_cluster():
    require(slurm.missing)
    with slurm.Cluster() as started:
        yield started


@pytest.fixture
def cluster(running_cluster):
    running_cluster.reset()
    return running_cluster


@pytest.fixture
def on_cluster(cluster):
    """The settings that put a stack on the cluster, whose partition allows two days."""
    return {"clusters": [cluster.settings()], "uvInstallerUrl": cluster.uv_installer_url, "ttlDays": 1}
