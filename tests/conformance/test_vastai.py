"""Vast's own command line, and gpuhunt's reader of its offers, against the stand-in."""

import json
import socket
import subprocess

import pytest
import requests

from sandbox.world import Sandbox
from tests.conformance.conftest import guarded, installed
from tests.sandbox.clients import Client, eventually

pytestmark = pytest.mark.conformance

# The client waits only 0.15 seconds after a 429, and these tests are not about pacing.
UNLIMITED = {"rateScale": 0}


@pytest.fixture(scope="module")
def box():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def vastai_python():
    return installed("CONFORMANCE_VASTAI", "run `make conformance`, which installs Vast's client")


@pytest.fixture(scope="module")
def bridge(vastai_python, box):
    env, pipe = box.env | {"VASTAI_NO_UPDATE_CHECK": "1"}, subprocess.PIPE
    command = guarded(vastai_python, "vastai_bridge.py")
    with subprocess.Popen(command, env=env, cwd=box.home, stdin=pipe, stdout=pipe, text=True) as process:
        yield process


@pytest.fixture
def vastai(bridge, box):
    def run(*words):
        print(json.dumps(list(map(str, words))), file=bridge.stdin, flush=True)
        said = json.loads(bridge.stdout.readline())
        return json.loads(said) if "--raw" in words else said

    box.set_scenario({"vast": UNLIMITED})
    yield run
    for machine in box.state()["machines"]:
        requests.delete(f"{box.url}/machines/{machine['id']}")


def test_the_client_searches_rents_logs_in_stops_starts_and_destroys(vastai, box):
    client = Client(box)
    query = "gpu_name=H100_SXM num_gpus=2 reliability>0.98 cuda_vers>=12.4 duration>1 geolocation in [SE,CA]"
    offers = vastai("search", "offers", query, "--order", "dph", "--raw")
    assert [offer["machine_id"] for offer in offers] == [902, 903]
    assert "H100_SXM" in vastai("search", "offers", query)

    options = ["--image", "ubuntu", "--disk", 20, "--ssh", "--direct", "--label", "theirs", "--env", "-e A=b -p 80:80"]
    id = vastai("create", "instance", offers[0]["id"], *options, "--onstart-cmd", "echo $A >>~/said", "--raw")
    id = id["new_contract"]
    assert "True" in vastai("attach", "ssh", id, client.public_key)

    def port():
        return int(vastai("show", "instance", id, "--raw")["ports"]["22/tcp"][0]["HostPort"])

    def log_in(command):
        eventually(lambda: client.machine("theirs")["sshSince"])
        return client.ssh(port(), command).stdout

    assert log_in("nvidia-smi -L").count("H100") == 2
    assert vastai("ssh-url", id) == f"ssh://root@127.0.0.1:{port()}\n"
    assert "theirs" in vastai("show", "instances")
    assert "stopping" in vastai("stop", "instance", id)
    shown = vastai("show", "instance", id, "--raw")
    assert (shown["intended_status"], shown["extra_env"]) == ("stopped", {"A": "b", "-p 80:80": "1"})
    assert "starting" in vastai("start", "instance", id)
    assert log_in("until [ $(wc -l <said) = 2 ]; do sleep 0.05; done; cat said") == "b\nb\n"
    assert "destroying" in vastai("destroy", "instance", id, "--yes")
    assert box.state()["machines"] == []


def test_the_client_reads_every_page_and_each_refusal(vastai, box):
    box.set_scenario({"vast": UNLIMITED | {"instances": [{"label": "n{n}", "copies": 30}], "searchQuota": 0}})
    assert [it["label"] for it in vastai("show", "instances", "--raw")] == [f"n{n}" for n in range(1, 31)]
    assert "Invalid user key" in vastai("show", "instances", "--api-key", "mistyped")
    assert "Resets at" in vastai("search", "offers")


def test_the_client_rents_twice_when_a_reply_is_lost(vastai, box):
    lost = {"operation": "create", "answer": "bad_gateway", "applied": True, "times": 1}
    box.set_scenario({"vast": UNLIMITED | {"faults": [lost]}})
    assert vastai("create", "instance", 90101, "--image", "ubuntu", "--raw")["success"]
    assert len(box.state()["machines"]) == 2


def gpuhunt_offers(python, box, *queries):
    command = guarded(python, "gpuhunt_vast_bridge.py")
    done = subprocess.run(command, input=json.dumps(queries), env=box.env, capture_output=True, text=True)
    # It warns of each offer that it cannot read, or that does not meet its filters.
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def test_gpuhunt_reads_the_offers(witness_python, box):
    box.set_scenario({})
    query = {"gpu_name": ["A100"], "min_gpu_memory": 80, "min_gpu_count": 2, "max_gpu_count": 2, "min_disk_size": 72}
    a100s, everything = gpuhunt_offers(witness_python, box, query, {})
    fields = ("location", "gpu_name", "gpu_memory", "cpu", "memory", "spot", "price")
    assert [[offer[field] for field in fields] for offer in a100s[:2]] == [
        ["us-texas", "A100", 80, 32, 192, True, 0.975],
        ["us-texas", "A100", 80, 32, 192, False, 1.935],
    ]
    assert len({offer["instance_name"] for offer in a100s}) == 3
    assert len({offer["instance_name"] for offer in everything}) == 64


def test_a_witness_that_dials_another_address_is_ended_first(vastai_python, box):
    with socket.create_server(("127.0.0.1", 0)) as decoy:
        elsewhere = box.env | {"VAST_URL": f"http://127.0.0.1:{decoy.getsockname()[1]}", "VASTAI_NO_UPDATE_CHECK": "1"}
        command = guarded(vastai_python, "vastai_bridge.py")
        done = subprocess.run(command, input='["show", "user"]\n', env=elsewhere, capture_output=True, text=True)
        assert (done.returncode, "the witness tried to reach" in done.stderr) == (1, True)
        decoy.setblocking(False)
        with pytest.raises(BlockingIOError):
            decoy.accept()
