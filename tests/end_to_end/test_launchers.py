"""The real Accelerate and Ray on two nodes, on the real engine."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.desk import Desk
from tests.support.launching import RAY_JOB
from tests.support.own_network import own_network
from tests.support.torch_env import torch_bin
from tests.support.world import ON, ROOT, open_world

pytestmark = [pytest.mark.slow, pytest.mark.chaos, pytest.mark.torch]
MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")


def on_two_nodes():
    """The nodes use the tests' own environment, since installing PyTorch twice would take minutes."""
    variables = {"PATH": f"{torch_bin()}:{os.defpath}", "OMP_NUM_THREADS": 1, "HF_HUB_OFFLINE": 1}
    return "--nodes", "2", "--gpu", "none", *(f"--env={name}={value}" for name, value in variables.items())


@pytest.mark.timeout(900)
def test_the_fine_tune_trains_under_accelerate_on_two_nodes(world):
    desk = Desk(world, **ON["gcp"])
    for name in ("finetune.py", "on_nodes.sh", "make_text.py", "tokenise.py"):
        shutil.copy(ROOT / "examples" / "finetune" / name, desk.code)
    (desk.code / ".gitignore").write_text("base\ntext\nresults\n")
    download = [torch_bin() / "hf", "download", "distilbert/distilgpt2", *MODEL_FILES, "--local-dir", "base"]
    for command in (download, [sys.executable, "make_text.py"], [torch_bin() / "python", "tokenise.py"]):
        subprocess.run(command, cwd=desk.code, check=True, env=os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"})
    shutil.rmtree(desk.code / "base" / ".cache", ignore_errors=True)
    world.repos.sh("git add -A; git commit -qm fine-tune", desk.code)

    log = desk.run("big", "./on_nodes.sh 3e-4 10", *on_two_nodes(), "--input", "base", "--output", "model").ok().text
    assert sorted(re.findall(r"\[node (\d)\] rank (\d) of 2: training on cpu", log)) == [("0", "0"), ("1", "1")], log
    losses = json.loads(desk.result("big/model/losses.json"))
    assert (len(losses), losses[-1] < losses[0] / 2) == (10, True), losses
    assert (desk.code / "results/big/model/model.safetensors").stat().st_size > 50e6
    world.until(lambda: not world.machines())


def test_a_ray_job_runs_once_and_uses_both_nodes():
    with own_network(), open_world() as world:
        desk = Desk(world, **ON["gcp"])
        (desk.code / "job.py").write_text(RAY_JOB)
        world.repos.sh("git add -A; git commit -qm job", desk.code)
        flags = (*on_two_nodes(), "--set", "cluster=ray", "--output", "out")
        log = desk.run("tasks", "python job.py", *flags, real=True).ok().text
        assert re.findall(r"\[node (\d)\] the job has run", log) == ["0"], log
        places = json.loads(desk.result("tasks/out/places.json"))
        assert (sorted(places), len(set(places.values()))) == (["0", "1"], 2)
        world.until(lambda: not world.machines())
