import gc
import os
import signal
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis.configuration import set_hypothesis_home_dir

from sandbox.world import Sandbox
from tests.support import cluster as slurm
from tests.support import fork_server, images, s3
from tests.support import lab as own_servers
from tests.support.cloud import Cloud
from tests.support.relay import Relay
from tests.support.runs import Flags
from tests.support.sshd import REMEDY, require, which
from tests.support.world import open_world

# Collecting the tests makes many objects and frees few.
gc.set_threshold(50_000)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """The workers share one fork server."""
    os.environ.update(fork_server.variables())


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The longest test goes first, or the last minutes of a session would have one worker."""
    left_out = {f"tests/{line}" for line in Path(__file__).with_name("left_to_chaos.txt").read_text().splitlines()}
    for item in items:
        if left_out & {item.nodeid, item.nodeid.partition("[")[0]}:
            item.add_marker(pytest.mark.chaos)
    items.sort(key=lambda item: item.path.name != "test_finetune.py")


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


@pytest.fixture(scope="session")
def running_pair():
    require(slurm.missing_for_two_nodes)
    with slurm.TwoNodeCluster() as started:
        yield started


@pytest.fixture
def pair(running_pair):
    """A cluster of two nodes."""
    running_pair.reset()
    return running_pair


@pytest.fixture(scope="session")
def running_lab():
    require(own_servers.missing)
    with own_servers.Lab() as started:
        yield started


@pytest.fixture
def lab(running_lab):
    yield running_lab
    running_lab.reset()


@pytest.fixture
def on_lab(lab, world):
    """The settings that put a stack on the lab's server."""
    (world.box.home / ".ssh" / "config").write_text(lab.ssh_config)
    return dict(lab.settings)


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    """For a test that writes journals, ledgers, locks or keys in this process."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def cloud(own_home, tmp_path, monkeypatch):
    (tmp_path / "box").mkdir()
    with Sandbox(root=tmp_path / "box") as box:
        for name in set(os.environ) - {"PYTEST_CURRENT_TEST", "XDG_STATE_HOME"}:
            monkeypatch.delenv(name)
        # Should a library ever call on a real service, it gets no further than the sandbox.
        for name, value in (box.env | {"HTTPS_PROXY": box.url}).items():
            monkeypatch.setenv(name, value)
        # It is kept by address, and a later sandbox may be given an earlier one's port.
        monkeypatch.setattr("gpuladder.lanes.runpod.client._retired", set())
        yield Cloud(box)


@pytest.fixture(scope="session", autouse=True)
def _hypothesis_caches_stay_out_of_the_checkout(tmp_path_factory):
    set_hypothesis_home_dir(tmp_path_factory.mktemp("hypothesis"))


@pytest.fixture(scope="session", autouse=True)
def _signals_reach_commands():
    """A background job ignores SIGINT, and one under nohup SIGHUP. Commands would inherit that, but not a handler."""
    for number, handler in ((signal.SIGINT, signal.default_int_handler), (signal.SIGHUP, lambda *_: None)):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, handler)


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    require(s3.missing)
    own = tmp_path_factory.mktemp("s3")
    with s3.shared_server(own, own.parents[1] if "PYTEST_XDIST_WORKER" in os.environ else own) as port:
        yield port


@pytest.fixture
def bucket(s3_port):
    with Relay(s3_port) as relay:
        yield s3.Bucket(s3_port, relay)


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    require(images.missing)
    with images.registry_server(tmp_path_factory.mktemp("registry")) as started:
        yield started


@pytest.fixture
def flags():
    with tempfile.TemporaryDirectory() as folder:
        # A cluster's jobs run as another user.
        Path(folder).chmod(0o777)
        yield Flags(Path(folder))


@pytest.fixture
def shrink():
    """Mounts a disk of so many megabytes on a folder."""
    with ExitStack() as mounts:

        def mount(folder, megabytes):
            folder.mkdir(exist_ok=True)
            command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder]
            if subprocess.run(command, capture_output=True).returncode:
                pytest.skip("Only root can mount a small disk.")
            mounts.callback(subprocess.run, ["umount", "-l", folder], check=True)
            return folder

        yield mount
