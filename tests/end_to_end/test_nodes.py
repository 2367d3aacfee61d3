"""A run on several nodes, on the real engine. tests/chaos/test_node_faults.py has what can go wrong."""

import json
import re
import shutil
import subprocess

import pytest

from tests.support.desk import Desk
from tests.support.nodes import node, on_node, read_until, with_torch
from tests.support.runs import pulled, shared_folder, status, use
from tests.support.torch_env import torch_bin
from tests.support.world import CREATES, ON, ROOT

pytestmark = pytest.mark.slow


@pytest.mark.torch
@pytest.mark.timeout(600)
def test_ddp_on_two_nodes_of_which_one_is_destroyed_halfway_ends_with_the_same_weights(world, bucket, tmp_path):
    script, steps = ROOT / "examples" / "ddp.py", ("--steps", "60", "--save-every", "20")
    desk = Desk(world, checkpointMinutes=0.005, **ON["gcp"], **use(world, bucket))
    shutil.copy(script, desk.code)
    # The first attempt is slow, or it would be over before the test has got round to the node.
    command = f"torchrun ddp.py {' '.join(steps)} --pause $([ $GPULADDER_ATTEMPT = 1 ] && echo 0.4 || echo 0)"
    flags = ("--nodes", "2", "--gpu", "none", "--checkpoint", "ck", "--output", "out", *with_torch())
    run = world.start("gpuladder", "run", "big", *flags, "--", command, cwd=desk.code)
    read_until(world, run, "saved step 20")
    world.until(lambda: bucket.keys("*/checkpoints/*"))
    head, lost = node(world, 0), node(world, 1)
    world.vanish(lost)

    resumed = read_until(world, run, "[node 1] rank 1 of 2: training")
    assert node(world, 0)["id"] == head["id"]
    unbroken = [torch_bin() / "torchrun", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    variables = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    subprocess.run([*unbroken, "--local-addr=127.0.0.1", script, *steps], cwd=tmp_path, env=variables, check=True)
    world.finish(run).ok()
    assert re.search(r"from step (20|40)$", resumed), resumed
    assert desk.result("big/out/weights.json") == (tmp_path / "out" / "weights.json").read_text()
    assert len(world.calls(*CREATES)) == 2
    world.assert_nothing_left()


def test_plain_pulumi_runs_on_a_group_extends_it_and_keeps_the_work_on_every_node(world):
    write = "mkdir out; echo $GPULADDER_NODE_RANK >out/rank; echo same >out/same; echo of $GPULADDER_NODES"
    line = f"{write}; {on_node(1, 'echo only >out/worker')}"
    up = world.up(run=line, outputs="out", nodes=2, keep="true", **ON["gcp"], **shared_folder(world)).ok()
    assert "Its 2 nodes are joined by" in up.text
    assert [world.outputs()[key] for key in ("ready", "nodes")] == [True, 2]
    log = world.cli("wait", "156").ok().text
    assert sorted(re.findall(r"\[node (\d)\] of 2", log)) == ["0", "1"]
    expected = {"out/rank": "0\n", "nodes/1/out/rank": "1\n", "out/same": "same\n", "out/worker": "only\n"}
    assert (pulled(world), status(world)["state"]) == (expected, "succeeded")

    (listed,) = world.cli("list", "--json").ok().json()["machines"]
    assert listed["costPerHour"] == pytest.approx(world.outputs()["costPerHour"], abs=0.01)
    world.cli("extend", "156", "--days", "1").ok()
    terms = {(ROOT / it["workspace"] / ".gpuladder" / "terms").read_text().split()[1] for it in world.machines()}
    assert [int(it) - listed["secondsLeft"] > 86000 for it in terms] == [True]
    assert json.dumps(world.cli("list", "--json").json()["machines"][0]["expiresAt"]) != json.dumps(listed["expiresAt"])

    world.cli("ssh", "156", "--node", "1", "--", "echo mine >notes.txt").ok()
    assert "commits and edits on epm-issue-156-node1 are saved" in world.destroy().ok().text
    world.assert_nothing_left()
