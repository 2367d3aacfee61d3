"""Runs on two nodes of the real SLURM rig and on two own servers, on the real engine."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.desk import Desk
from tests.support.nodes import on_node
from tests.support.runs import pulled, status
from tests.support.sshd import require
from tests.support.torch_env import torch_bin
from tests.support.world import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.chaos]


@pytest.fixture(scope="module")
def torch_flags():
    """The rigs' accounts cannot read the tester's home, so they run a copy of its packages with the system's Python."""
    (packages,) = torch_bin().parent.glob("lib/python3*/site-packages")
    python = Path("/usr/bin", packages.parent.name)
    require(None if python.exists() else f"Install {python}, for the rigs' accounts to run PyTorch with.")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o755)
        if subprocess.run(["cp", "-alT", packages, folder / "packages"], capture_output=True).returncode:
            subprocess.run(["cp", "-aT", packages, folder / "packages"], check=True)
        (folder / "torchrun").write_text(f'#!/bin/sh\nexec {python} -m torch.distributed.run "$@"\n')
        (folder / "torchrun").chmod(0o755)
        yield f"--env=PATH={folder}:{os.defpath}", f"--env=PYTHONPATH={folder}/packages", "--env=OMP_NUM_THREADS=1"


@pytest.fixture
def on_pair(pair):
    return {"clusters": [pair.settings()], "uvInstallerUrl": pair.uv_installer_url, "ttlDays": 1, "lanes": "slurm"}


@pytest.fixture
def on_servers(lab, on_lab):
    return on_lab | {"hosts": "lab, lab-2", "lanes": "hosts", "uvInstallerUrl": lab.installer_for_both()}


def train(world, settings, torch_flags, says):
    """Returns what each node printed for `says`."""
    desk = Desk(world, **settings)
    shutil.copy(ROOT / "examples" / "ddp.py", desk.code)
    line = f"echo is {says}; torchrun ddp.py --steps 20 --save-every 0"
    log = desk.run("big", line, "--nodes", "2", "--gpu", "H100:1", "--output", "out", *torch_flags).ok().text
    assert sorted(re.findall(r"\[node (\d)\] rank (\d) of 2: training", log)) == [("0", "0"), ("1", "1")]
    assert "0.weight" in json.loads(desk.result("big/out/weights.json"))
    return [said for _, said in sorted(re.findall(r"\[node (\d)\] is (.*)", log))]


@pytest.mark.torch
def test_a_bare_torchrun_trains_on_two_nodes_of_one_slurm_job(world, pair, on_pair, torch_flags):
    assert train(world, on_pair, torch_flags, "$SLURMD_NODENAME $MASTER_ADDR") == ["node1 127.0.0.1", "node2 127.0.0.1"]
    world.until(lambda: pair.queue() == [])
    assert (pair.calls().count("sbatch"), list(pair.scratch.glob("*/.home-*"))) == (1, [])


@pytest.mark.torch
def test_a_bare_torchrun_trains_on_two_own_servers(world, lab, on_servers, torch_flags):
    assert train(world, on_servers, torch_flags, "$(id -un)") == [lab.ada.user, lab.bob.user]
    assert (lab.held(), lab.ada.folders(), lab.bob.folders()) == ({}, [], [])


@pytest.mark.timeout(400)
def test_a_run_whose_slurm_worker_dies_goes_on_in_a_new_job(world, pair, on_pair, flags):
    world.configure(**on_pair)
    first = f"{on_node(1, flags.sets('started'))}; sleep 600"
    line = f"[ $GPULADDER_ATTEMPT = 2 ] || {{ {first}; }}; mkdir -p out; echo $SLURM_JOB_ID >out/$GPULADDER_NODE_RANK"
    world.cli("run", "156", "--nodes", "2", "--output", "out", "--detach", "--", line).ok()
    flags.until("started")
    (job,), (health,) = pair.queue(), pair.scratch.glob("*-node1/.home-*/.gpuladder/watchdog")
    os.kill(int(health.read_text().split()[0]), signal.SIGKILL)
    world.cli("wait", "156").ok()
    assert pulled(world) == dict.fromkeys(("out/0", "out/1"), f"{int(job['id']) + 1}\n")
    world.until(lambda: pair.queue() == [])


@pytest.mark.timeout(400)
def test_a_run_whose_worker_reboots_goes_on_with_the_same_head(world, lab, on_servers, flags):
    world.configure(**on_servers)
    first = f"{on_node(1, flags.sets('started'))}; sleep 600"
    line = f"[ $GPULADDER_ATTEMPT = 2 ] || {{ {first}; }}; mkdir -p out; echo $HOME >out/$GPULADDER_NODE_RANK"
    world.cli("run", "156", "--nodes", "2", "--output", "out", "--detach", "--", line).ok()
    flags.until("started")
    (head,) = lab.ada.folders()
    with lab.bob.login_down():
        pass
    world.cli("wait", "156").ok()
    assert (status(world)["attempt"], pulled(world)["out/0"]) == (2, f"{head}/home\n")
    assert (lab.held(), lab.ada.folders(), lab.bob.folders()) == ({}, [], [])


def test_a_group_on_own_servers_is_listed_once_and_ended_as_far_as_its_servers_answer(world, lab, on_servers):
    world.configure_team(**on_servers)
    world.up(nodes=2, bootstrap=False).ok()

    def listed():
        return [(it["state"], it["orphan"]) for it in world.cli("list", "--json").ok().json()["machines"]]

    assert (listed(), world.cli("reap", "--json").ok().json()["orphans"]) == ([("running", False)], [])
    assert "2 of 2 servers free" in world.cli("doctor", "156").ok().text
    with lab.ada.login_down():
        assert listed() == [("running", False)]
        world.cli("terminate", "156", "--yes", "--skip-guard").failed("may still bill", code=69)
        assert (len(lab.ada.folders()), lab.bob.folders()) == (1, [])
    world.cli("terminate", "156", "--yes").ok()
    assert (lab.held(), lab.ada.folders(), listed()) == ({}, [], [])
