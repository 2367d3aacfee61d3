import os
import shlex
import socket
import subprocess
from functools import cache
from pathlib import Path

import pytest
import requests

from sandbox.world import Sandbox
from tests.sandbox.clients import ZONE, Client, eventually

# Answers each connection with the machine's name and the caller's address.
SERVER = """
import socket, sys
server = socket.create_server(("", int(sys.argv[1])))
while True:
    connection, (peer, _) = server.accept()
    connection.sendall(f"{sys.argv[2]} {peer}".encode())
    connection.close()
"""
DIAL = """
import socket, sys
try:
    print(socket.create_connection((sys.argv[1], int(sys.argv[2])), float(sys.argv[3])).recv(99).decode())
except OSError as error:
    print(type(error).__name__)
"""
PORT = 29500


@cache
def has_privilege():
    trial = "PATH=/usr/sbin:/sbin:$PATH; unshare --net sh -c 'ip link && iptables -L'"
    return subprocess.run(["sh", "-c", trial], capture_output=True).returncode == 0


@pytest.fixture
def namespaces():
    if not has_privilege():
        assert not (os.environ.get("CI") and os.geteuid() == 0), "CI needs iproute2 and iptables"
        pytest.skip("network namespaces need root, ip and iptables")


class Member:
    def __init__(self, client, name):
        self._client, self.id = client, client.machine(name)["id"]
        eventually(lambda: client.machine(name)["sshSince"])
        (interface,) = client.compute("GET", f"zones/{ZONE}/instances/{name}").json()["networkInterfaces"]
        self.name, self.address = name, interface["networkIP"]
        self.login = f"dev@{interface['accessConfigs'][0]['natIP']}"

    def run(self, *words):
        return self._client.vm_ssh(*words, to=self.login)

    def serve(self, port=PORT):
        self.run(f"nohup python3 -Sc {shlex.quote(SERVER)} {port} {self.name} >/dev/null 2>&1 &")
        eventually(lambda: self.dial("127.0.0.1", port).startswith(self.name))

    def dial(self, address, port=PORT, seconds=20):
        return self.run(shlex.join(["python3", "-Sc", DIAL, address, str(port), str(seconds)])).stdout.strip()

    def hears_nothing_from(self, other):
        return self.dial(other.address, seconds=0.2) == "TimeoutError"

    def control(self, action):
        return requests.post(f"{self._client.box.url}/machines/{self.id}/{action}")


def rent(client, *names, tags=()):
    metadata = {"enable-oslogin": "FALSE", "ssh-keys": f"dev:{client.public_key}"}
    properties = {
        "machineType": "e2-standard-2",
        "disks": [{"boot": True, "initializeParams": {"sourceImage": "projects/p/global/images/family/f"}}],
        "networkInterfaces": [{"accessConfigs": [{"type": "ONE_TO_ONE_NAT"}]}],
        "metadata": {"items": [{"key": key, "value": value} for key, value in metadata.items()]},
        "tags": {"items": ["ssh", *tags]},
    }
    body = {"count": len(names), "perInstanceProperties": {it: {} for it in names}, "instanceProperties": properties}
    if not client.box.state()["firewalls"]:
        client.open_firewall()
    assert "error" not in client.finish(client.compute("POST", f"zones/{ZONE}/instances/bulkInsert", body))
    return [Member(client, name) for name in names]


@pytest.mark.slow
def test_members_have_their_own_ports_and_are_reached_as_the_firewall_says(client, namespaces):
    (a, b), (stranger,) = rent(client, "a", "b", tags=["ours"]), rent(client, "stranger")
    a.serve()
    assert b.dial("127.0.0.1") == "ConnectionRefusedError"
    b.serve()
    assert stranger.dial(a.address) == f"a {stranger.address}"

    client.box.set_scenario({"gcp": {"defaultAllowInternal": False}})
    peers = {"name": "peers", "sourceRanges": [], "sourceTags": ["ours"], "targetTags": ["ours"]}
    client.open_firewall(**peers, allowed=[{"IPProtocol": "all"}])
    assert stranger.hears_nothing_from(a)
    assert (a.dial(b.address), b.dial(a.address)) == (f"b {a.address}", f"a {b.address}")

    assert a.control("split").ok
    assert a.hears_nothing_from(b)
    assert b.hears_nothing_from(a)
    assert a.run(f"curl -fsS {client.box.url}/uv/install.sh").returncode == 0
    assert a.control("heal").ok
    assert b.dial(a.address) == f"a {b.address}"

    assert a.control("restart").ok
    a = Member(client, "a")
    assert a.dial(b.address) == f"b {a.address}"


def test_a_members_own_server_hides_this_computers_and_a_tunnel_reaches_it(client, namespaces):
    (a,) = rent(client, "a")
    with socket.create_server(("127.0.0.1", 0)) as ours:
        port = ours.getsockname()[1]
        a.run(f"nohup python3 -Sc {shlex.quote(SERVER)} {port} a >/dev/null 2>&1 &")
        eventually(lambda: f":{port:04X} 00000000:0000 0A" in a.run("cat /proc/net/tcp").stdout)
        assert a.run("-W", f"localhost:{port}").stdout == "a 127.0.0.1"


def test_this_computers_network_is_untouched_and_the_sandbox_keeps_no_namespace(namespaces):

    def held():
        links = (str(path.readlink()) for path in Path("/proc/self/fd").iterdir() if path.exists())
        return [link for link in links if link.startswith("net:")]

    before = socket.if_nameindex(), Path("/proc/net/route").read_text()
    with Sandbox() as box:
        (a,) = rent(Client(box), "a")
        assert "ens4" in a.run("cat /proc/net/dev").stdout
        assert (socket.if_nameindex(), Path("/proc/net/route").read_text()) == before
        assert len(held()) == 2
    assert held() == []


def test_without_namespaces_members_have_loopback_addresses_and_one_can_be_broken(client):
    client.box.set_scenario({"machines": {"namespaces": False, "brokenMembers": [1]}})
    a, b = rent(client, "a", "b")
    assert a.address != b.address
    assert {it.address.split(".")[0] for it in (a, b)} == {"127"}
    assert a.control("split").status_code == 409
    install = f"curl -fsS {client.box.defaults['uvInstallerUrl']} | sh"
    assert [it.run(install).returncode for it in (a, b)] == [0, 1]
