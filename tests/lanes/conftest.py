"""For each lane, a fixture `<lane>_site`: a working site, with ways to sell it out and to silence it."""

import json
from contextlib import contextmanager

import pytest

from gpuladder.local.caller import caller_here
from tests.support import sshd


class SandboxSite:
    def __init__(self, cloud, lane, **settings):
        self._cloud, self._lane, self.caller = cloud, lane, cloud.caller
        self.settings = {"bootMinutes": 120, "gcpZones": "us-central1-a"} | settings
        # The firewall rule is the component's work, and there is no component here.
        self._working = {"badHosts": 0} | ({"defaultAllowSsh": True} if lane == "gcp" else {})
        cloud.scenario(lane, **self._working)

    def sell_out(self):
        self._cloud.scenario(self._lane, stock=[])

    @contextmanager
    def silent(self):
        self._cloud.scenario(self._lane, {"operation": "*", "answer": "drop"}, **self._working)
        yield
        self._cloud.scenario(self._lane, **self._working)


class ClusterSite:
    def __init__(self, cluster):
        self.caller, self.sell_out, self.silent, self._cluster = caller_here(), self._fill, cluster.login_down, cluster
        self.settings = {"clusters": [cluster.settings()], "ttlDays": 1}

    def _fill(self):
        self._cluster.occupy(4)
        self.settings["clusters"][0]["queueMinutes"] = 0.01


class LabSite:
    def __init__(self, lab, home):
        (home / ".ssh" / "config").write_text(lab.ssh_config)
        self.caller, self.settings, self.silent, self._lab = caller_here(), dict(lab.settings), lab.off, lab

    def sell_out(self):
        self._lab.occupy(*range(8))


class ToySite:
    def __init__(self, server):
        self.caller, self.folder = caller_here(), server.root / "toy-cloud"
        self.folder.mkdir()
        self.settings = {"toyFolder": str(self.folder), "uvInstallerUrl": server.uv_installer_url}
        self._cloud = {
            "address": {"host": server.host, "port": server.port, "user": server.user, "host_key": server.host_key},
            "key": server.private_key,
            "authorized_keys": str(server.root / "authorized_keys"),
            "key_options": f'command="exec {server.root / "session"}"',
        }
        self._publish(stock=1)

    def machines(self):
        return [json.loads(path.read_text()) for path in self.folder.glob("*.machine")]

    def sell_out(self):
        self._publish(stock=0)

    @contextmanager
    def silent(self):
        (self.folder / "cloud.json").unlink()
        yield
        self._publish(stock=1)

    def _publish(self, stock):
        (self.folder / "cloud.json").write_text(json.dumps(self._cloud | {"stock": stock}))


@pytest.fixture
def gcp_site(cloud):
    return SandboxSite(cloud, "gcp")


@pytest.fixture
def runpod_site(cloud):
    return SandboxSite(cloud, "runpod")


@pytest.fixture
def aws_site(cloud):
    return SandboxSite(cloud, "aws", awsProfile="sandbox", awsRegions="us-east-1")


@pytest.fixture
def vast_site(cloud):
    return SandboxSite(cloud, "vast")


@pytest.fixture
def slurm_site(cluster):
    return ClusterSite(cluster)


@pytest.fixture
def hosts_site(lab, cloud):
    return LabSite(lab, cloud.box.home)


@pytest.fixture
def slurm_group_site(pair):
    return ClusterSite(pair)


@pytest.fixture
def hosts_group_site(hosts_site):
    hosts_site.settings["hosts"] = "lab, lab-2"
    return hosts_site


@pytest.fixture
def toy_site():
    sshd.require(sshd.missing)
    with sshd.Sshd() as server:
        yield ToySite(server)
