"""What launchers get on each node, with the real sshd, uv, torchrun and Ray, and no agent."""

import getpass
import json
import os
import shlex
import socket
import subprocess
import sys
import zipfile
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from uv import find_uv_bin

from gpuladder.agent import processes, scripts
from gpuladder.agent.assignment import Assignment, NodePart, private_folder
from gpuladder.agent.environment import describe_environment
from gpuladder.agent.folder import RunFolder
from gpuladder.agent.nodes import packages, ray, variables
from gpuladder.agent.nodes.network import private_interface
from gpuladder.agent.nodes.ssh import NodeSsh
from tests.support.launching import RAY_JOB
from tests.support.own_network import own_network
from tests.support.sshd import REMEDY, require, wait_until, which
from tests.support.torch_env import torch_bin
from tests.support.world import ROOT

IPS = ["127.0.0.2", "127.0.0.3"]


class Node:
    def __init__(self, root, part):
        self.home = root / f"node {part.rank} 100%"
        self.checkout = self.home / "workspace" / "code"
        self.checkout.mkdir(parents=True)
        self.job = Assignment("run-1", "big", 1, 1, "true", checkout=str(self.checkout), node=part)
        self.folder = RunFolder(self.checkout.parent, "run-1")
        self.folder.prepare_for_attempt()
        with self.at_home():
            private_folder("run-1").mkdir(parents=True)
        values = {"GPULADDER_WORKSPACE": self.checkout.parent, "GPULADDER_CHECKOUT": self.checkout}
        (self.home / ".gpuladder" / "session.sh").write_bytes(scripts.script("session", values))
        self.started = []

    @contextmanager
    def at_home(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HOME", str(self.home))
            yield

    def dotenv(self, **values):
        lines = (f"export {name}={shlex.quote(str(value))}\n" for name, value in values.items())
        (self.home / ".gpuladder" / "exports").write_text("".join(lines))

    def script(self, line):
        first = "set -eo pipefail\n" + variables.defaults_script(self.job, self.folder)
        return processes.session_script(self.job, line, variables.variables_of(self.job, self.folder), first)

    def start(self, command, **changes):
        self.job = replace(self.job, command=command, **changes)
        with self.at_home():
            (path := self.home / "command").write_text(self.script(ray.command_of(self.job)))
            with (self.home / "log").open("w") as log:
                self.started.append(subprocess.Popen(["bash", path], stdin=subprocess.DEVNULL, stdout=log, stderr=log))

    def finish(self, status=0):
        assert self.started[-1].wait(200) == status, (self.home / "log").read_text()
        return (self.home / "log").read_text()

    def run(self, command, status=0, **changes):
        self.start(command, **changes)
        return self.finish(status)

    def ssh(self):
        with self.at_home():
            return NodeSsh(self.job, self.folder, self.script)

    def start_ssh(self):
        with self.at_home():
            return self.ssh().start()

    def processes(self):
        return [
            it for it in psutil.process_iter() if os.fsencode(f"HOME={self.home}") in processes.environment_of(it.pid)
        ]

    def end(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()


@pytest.fixture
def nodes(tmp_path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key := tmp_path / "key"], check=True)
    with socket.create_server((IPS[0], 0)) as probe:
        first_port = probe.getsockname()[1] - 1
    keys = key.read_text(), key.with_suffix(".pub").read_text()
    made = [
        Node(tmp_path, NodePart(rank, IPS, [getpass.getuser()] * 2, first_port, str(tmp_path), *keys))
        for rank in (0, 1)
    ]
    servers = [node.ssh() for node in made]
    yield made
    for node, server in zip(made, servers, strict=True):
        server.stop()
        node.end()
        ray.clean_up(node.job)


@pytest.fixture
def sshd():
    require(None if which("sshd") else f"Install OpenSSH's server, or {REMEDY}.")


@pytest.fixture
def no_way_out():
    with own_network():
        yield


def environment(node, command="true", /, **changes):
    return dict(it.partition("=")[::2] for it in node.run(f"{command}; env -0", **changes).split("\0"))


def test_a_node_knows_its_place_whatever_the_cloud_has_set_and_the_users_own_choices_stay(nodes):
    nodes[1].dotenv(MASTER_ADDR="of-runpod", NODE_RANK=7, GLOO_SOCKET_IFNAME="mine")
    seen = environment(nodes[1], gpus=8, env={"PET_NPROC_PER_NODE": "2", "MASTER_PORT": "1234"})
    wanted = {
        "GPULADDER_NODES": "2",
        "GPULADDER_NODE_RANK": "1",
        "GPULADDER_NODE_IPS": "127.0.0.2\n127.0.0.3",
        "GPULADDER_GPUS_PER_NODE": "8",
        "NODE_RANK": "1",
        "MASTER_ADDR": "127.0.0.2",
        "PET_MASTER_ADDR": "127.0.0.2",
        "PET_MASTER_PORT": "1234",
        "PET_NPROC_PER_NODE": "2",
        "NCCL_SOCKET_IFNAME": "=lo",
        "GLOO_SOCKET_IFNAME": "mine",
    }
    assert {name: seen.get(name) for name in wanted} == wanted
    assert Path(seen["GPULADDER_HOSTFILE"]).read_text() == "127.0.0.2 slots=8\n127.0.0.3 slots=8\n"


def test_a_single_machine_has_a_master_only_for_a_command_that_names_it(nodes):
    seen = environment(nodes[0], node=None)
    assert (seen["GPULADDER_NODES"], seen["GPULADDER_NODE_RANK"]) == ("1", "0")
    assert [name for name in seen if name.startswith(("PET_", "MASTER_", "GLOO_", "NODE_RANK"))] == []
    seen = environment(nodes[0], ": ${MASTER_PORT}")
    assert (seen["MASTER_ADDR"], int(seen["MASTER_PORT"]) > 1024) == ("127.0.0.1", True)


def test_the_interface_is_the_one_with_the_nodes_address_or_else_with_the_route(no_way_out):
    for line in ("link add ens1 type veth peer name ens10", "addr add 10.1.0.5/24 dev ens1", "link set ens1 up"):
        if subprocess.run([which("ip"), *line.split()]).returncode:
            pytest.skip("This kernel makes no virtual interfaces.")
    subprocess.run([which("ip"), "link", "set", "ens10", "up"], check=True)
    for address in ("10.2.0.5/24", "10.2.0.6/24"):
        subprocess.run([which("ip"), "addr", "add", address, "dev", "ens10"], check=True)
    groups = (["10.1.0.5", "10.1.0.9"], ["10.2.0.6", "10.1.0.9"], ["10.9.0.1", "10.1.0.9"], ["10.9.0.1", "10.9.0.2"])
    assert [private_interface(ips, 0) for ips in groups] == ["ens1", "ens10", "ens1", ""]


@pytest.mark.slow
def test_ssh_reaches_a_node_as_its_command_is_there_and_all_that_it_started_ends_with_it(nodes, sshd):
    head, worker = nodes
    worker.dotenv(FROM_DOTENV="it's $here")
    assert [node.start_ssh() for node in nodes] == ["", ""]
    asked = 'false; echo "$GPULADDER_NODE_RANK|$PWD|$HOME|$FROM_DOTENV|$GPULADDER_SESSION|$#|$(cat)"; exit 3'
    said = head.run(f"echo piped | ssh {IPS[1]} {shlex.quote(asked)}", status=3)
    assert said == f"1|{worker.checkout}|{worker.home}|it's $here|run|0|piped\n"
    # A launcher may go on from one node to the next.
    head.run(f"echo sent >a; scp a {IPS[1]}:b; ssh {IPS[1]} 'ssh {IPS[0]} \"cat >c\" <b'")
    assert (head.checkout / "c").read_text() == "sent\n"
    assert "port 22\n" in head.run("ssh -G 127.0.0.4")

    head.run(f"ssh {IPS[1]} 'setsid env -i sleep 600 </dev/null &>/dev/null & echo $! >pid'")
    detached = psutil.Process(int((worker.checkout / "pid").read_text()))
    # As a supervisor does that takes over from a dead one.
    assert (worker.start_ssh(), detached.pid in [it.pid for it in worker.ssh().members()]) == ("", True)
    worker.ssh().stop()
    wait_until(lambda: not detached.is_running() or detached.status() == psutil.STATUS_ZOMBIE, lambda: "it runs on", 10)
    assert "refused" in head.run(f"ssh {IPS[1]} true", status=255)
    key_line = worker.job.node.ssh_key.splitlines()[2].encode()
    assert [it for it in worker.home.rglob("*") if it.is_file() and key_line in it.read_bytes()] == []
    assert [it for it in (".ssh", "workspace/.gpuladder/visited") if (worker.home / it).exists()] == []


def test_a_node_whose_ssh_port_is_taken_says_so(nodes, sshd):
    with socket.create_server((IPS[0], nodes[0].job.node.first_port + 1)):
        assert "Address already in use" in nodes[0].start_ssh()


def wheel(folder, name, version, *needs):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        files = {
            "METADATA": metadata + "".join(f"Requires-Dist: {it}\n" for it in needs),
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }
        for file, text in files.items():
            archive.writestr(f"{name}-{version}.dist-info/{file}", text)


@pytest.mark.slow
def test_a_node_gets_the_heads_versions_and_tells_what_it_cannot_get(nodes):
    node = nodes[1]
    (wheels := node.checkout / "wheels").mkdir()
    for it in (
        ("trainer", "1.0", "helper"),
        ("trainer", "2.0"),
        ("helper", "1.0"),
        ("helper", "2.0"),
        ("other", "1.0"),
    ):
        wheel(wheels, *it)
    (node.checkout / "requirements.txt").write_text("--no-index\n--find-links wheels\ntrainer\n")
    node.dotenv(PATH=f"{Path(find_uv_bin()).parent}:{os.defpath}", UV_OFFLINE=1)
    node.run(f"uv venv -q --python {shlex.quote(sys.executable)} && uv pip install -q -p .venv -r requirements.txt")
    (site,) = node.checkout.glob(".venv/lib/*/site-packages")
    (notes := node.folder.workspace / ".gpuladder" / "folders").mkdir()
    (notes / "code.found").write_text(f"from requirements.txt\npath {site}\n")
    node.folder.note_environment(found := describe_environment(node.folder.workspace, "code"))
    assert found.packages == {"trainer": "2.0"}

    def align(**versions):
        with node.at_home():
            return packages.align(node.job, node.folder, replace(found, packages=versions))

    assert (align(trainer="2.0"), align(trainer="1.0", helper="1.0")) == ("", "")
    assert node.folder.environment().packages == {"helper": "1.0", "trainer": "1.0"}
    assert align(trainer="1.0", other="1.0") == "other is missing here and 1.0 on the head"
    assert align(trainer="3.0").startswith("trainer is 1.0 here and 3.0 on the head; the head's versions could not be")


def test_a_ray_job_without_ray_says_what_to_add_and_runs_nothing(nodes):
    nodes[0].dotenv(PATH=nodes[0].home)
    said = nodes[0].run("echo has run", status=127, cluster="ray")
    assert ("Add `ray` to its requirements" in said, "has run" in said) == (True, False)


def with_torch(nodes):
    for node in nodes:
        node.dotenv(PATH=f"{torch_bin()}:{os.defpath}", OMP_NUM_THREADS=1)


@pytest.mark.slow
@pytest.mark.torch
@pytest.mark.chaos
def test_a_bare_torchrun_finds_its_peer_and_the_example_resumes_to_the_same_weights(nodes):
    def train(steps):
        for node in nodes:
            node.start(f"torchrun {shlex.quote(str(ROOT / 'examples/ddp.py'))} --steps {steps} --save-every 10")
        return [node.finish() for node in nodes], (nodes[0].checkout / "out/weights.json").read_text()

    with_torch(nodes)
    logs, unbroken = train(20)
    assert "rank 1 of 2: training on cpu from step 0" in logs[1]
    # Step 10 is restored whole to each, and of step 20 each has only its own files.
    for source, target in (nodes, nodes[::-1]):
        subprocess.run(["cp", "-r", source.checkout / "ck/step-10", target.checkout / "ck"], check=True)
    logs, resumed = train(20)
    assert ("from step 10" in logs[0], resumed) == (True, unbroken)


@pytest.mark.slow
@pytest.mark.torch
@pytest.mark.chaos
@pytest.mark.parametrize("count", [1, 2])
def test_ray_runs_the_command_once_with_every_node_and_a_worker_leaves_with_the_head(no_way_out, nodes, count):
    head, *workers = nodes = nodes[:count]
    with_torch(nodes)
    for node in nodes:
        (node.checkout / "job.py").write_text(RAY_JOB)
        node.start("python job.py; exit 7", cluster="ray", node=node.job.node if workers else None)
    assert "the job has run" in head.finish(7)
    places = json.loads((head.checkout / "out/places.json").read_text())
    assert places == {str(rank): str(node.checkout) for rank, node in enumerate(nodes)}
    head.end()
    assert [node.finish() for node in workers] == [""] * len(workers)
