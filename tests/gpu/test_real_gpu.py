"""All that asks a GPU or its driver, against real ones. `make gpu` runs it, on a computer whose GPUs are free."""

import json
import math
import re
import shutil
import subprocess
import time

import pytest

from tests.support import gpu_server
from tests.support.desk import LINGER, Desk
from tests.support.gpu_server import GpuServer, ask_the_driver, computing
from tests.support.runs import shared_folder
from tests.support.sshd import require, wait_until
from tests.support.torch_env import torch_bin
from tests.support.world import ROOT

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(300)]
STALL = ("--set", "stallMinutes=0.15")

# For so many seconds it holds 4 GiB and keeps the card busy, with next to no use of the CPU and no output.
BURN = """
import sys, time, torch
held, matrix = torch.empty(2**30, device="cuda"), torch.randn(8192, 8192, device="cuda")
until = time.monotonic() + float(sys.argv[1])
while time.monotonic() < until:
    for _ in range(20):
        matrix @ matrix
    (done := torch.cuda.Event(blocking=True)).record()
    done.synchronize()
"""
HANG = 'import time, torch; held = torch.ones(1, device="cuda"); time.sleep(600)'
COMPILE = """
import pathlib, torch
doubled = torch.compile(lambda it: (it + it).sum())(torch.arange(1000.0, device="cuda"))
pathlib.Path("sum").write_text(f"{doubled.item():.0f} on {torch.cuda.device_count()}")
"""


@pytest.fixture
def desk(world):
    require(gpu_server.missing)
    wait_until(lambda: not computing(), lambda: f"The GPUs are in use, by {computing()}")
    with GpuServer() as server:
        (world.box.home / ".ssh" / "config").write_text(server.ssh_config("gpu"))
        desk = Desk(world, gpu="4GB+", install="none", **server.settings())
        for name, text in {"burn.py": BURN, "hang.py": HANG, "compiled.py": COMPILE}.items():
            (desk.code / name).write_text(text)
        shutil.copy(ROOT / "examples" / "ddp.py", desk.code)
        yield desk


def answer(desk, *words):
    return desk.cli(*words, "--json").ok().json()


def test_cards_that_a_colleague_computes_on_are_not_taken(desk):
    count = len(ask_the_driver("--query-gpu=name"))
    assert answer(desk, "offers")["offers"][0]["detail"].startswith(f"{count} of {count} free")
    hold = f"import time, torch; held = [torch.ones(1, device=it) for it in range({count})]; print(); time.sleep(600)"
    with subprocess.Popen([torch_bin() / "python", "-uc", hold], stdout=subprocess.PIPE) as colleague:
        try:
            colleague.stdout.readline()
            desk.run("late", "true").failed(f"0 of {count} free, {count} in use", code=75)
        finally:
            colleague.kill()


def test_a_compiled_kernel_runs_and_the_record_has_the_driver(desk):
    desk.run("compiled", "python compiled.py").ok()
    assert desk.result("compiled/sum") == "999000 on 1"
    found = answer(desk, "show", "compiled")["environment"]
    assert found["driver"] == ask_the_driver("--query-gpu=driver_version")[0][0]
    assert (float(found["cuda"]) >= 11, "torch" in found["packages"]) == (True, True)


def test_pytorch_that_cannot_reach_the_card_is_refused_before_the_command(desk, flags):
    """As on a machine whose driver is half installed: nvidia-smi works, and CUDA's library does not."""
    (flags.folder / "libcuda.so.1").write_text("")
    with (desk.world.project / ".env").open("a") as file:
        file.write(f"LD_LIBRARY_PATH={flags.folder}\n")
    desk.run("broken", flags.count).failed("PyTorch", code=70)
    assert flags.starts() == []


def test_torchrun_trains_with_nccl_and_goes_on_from_its_checkpoint_to_the_same_weights(desk):
    train = "torchrun ddp.py --steps 60 --save-every 20"
    assert "rank 0 of 1: training on cuda:0 from step 0" in desk.run("whole", train).ok().stdout
    weights = json.loads(desk.result("whole/out/weights.json"))
    assert all(map(math.isfinite, weights["2.bias"]))

    interrupted = f"if [ $GPULADDER_ATTEMPT = 1 ]; then torchrun ddp.py --steps 40; exit 42; fi; {train}"
    resumed = desk.run("resumed", interrupted, "--checkpoint", "ck", "--set", "retryOn=42").ok()
    assert "from step 40" in resumed.stdout
    assert json.loads(desk.result("resumed/out/weights.json")) == weights


def test_two_nodes_train_with_nccl_and_end_with_the_same_weights_when_one_is_lost(desk):
    """Both have the same card. NCCL_HOSTID has NCCL take them for two computers, which talk through sockets."""
    train = "NCCL_HOSTID=node$GPULADDER_NODE_RANK torchrun ddp.py --steps 60 --save-every 20"
    group = ("--nodes", "2", "--output", "out", "--checkpoint", "ck", "--set", "checkpointMinutes=0.02")
    with GpuServer() as worker:
        with (desk.world.box.home / ".ssh" / "config").open("a") as file:
            file.write(worker.ssh_config("gpu-2"))
        addresses = {"gpu": "127.0.0.1", "gpu-2": "127.0.0.2"}
        desk.world.configure_team(hosts="gpu, gpu-2", hostsAddresses=addresses, **shared_folder(desk.world))
        assert "rank 1 of 2: training on cuda:0" in desk.run("whole", train, *group).ok().stdout

        desk.start("lost", f"{train} --pause $([ $GPULADDER_ATTEMPT = 1 ] && echo 0.5 || echo 0)", *group)
        desk.world.until(lambda: answer(desk, "status", "lost")["checkpointAt"])
        with worker.login_down():
            pass
        ended = answer(desk, "wait", "lost")
    assert (ended["state"], ended["attempt"], computing()) == ("succeeded", 2, [])
    assert re.search("rank 1 of 2: training on cuda:0 from step [24]0", desk.cli("logs", "lost").stdout)
    assert desk.result("lost/out/weights.json") == desk.result("whole/out/weights.json")


def test_jax_is_checked_and_computes(desk):
    if subprocess.run([torch_bin() / "python", "-c", "import jax"], capture_output=True).returncode:
        pytest.skip("Install jax[cuda13] beside PyTorch.")
    for script in desk.code.glob("*.py"):
        script.unlink()
    (desk.code / "train.py").write_text("import jax\nprint(jax.numpy.ones(3).sum().device.platform)\n")
    assert desk.run("jax", "python train.py").ok().stdout == "gpu\n"
    with (desk.world.project / ".env").open("a") as file:
        file.write("JAX_PLATFORMS=cpu\n")
    desk.run("held", "python train.py").failed("JAX", "held to the CPU", code=70)


def test_a_silent_run_that_computes_is_no_stall_and_its_use_is_shown_and_recorded(desk):
    desk.start("busy", "python burn.py 35", *STALL)
    desk.world.until(
        lambda: any(it["percent"] > 80 and it["usedMib"] > 4096 for it in answer(desk, "status", "busy")["gpuUse"])
    )
    assert answer(desk, "wait", "busy")["state"] == "succeeded"
    curves = answer(desk, "show", "busy")["machineCurves"]
    assert max(use for _, use in curves["GPU use, %"]) > 80
    assert 4 < max(used for _, used in curves["GPU memory, GB"]) < 8


def test_a_run_that_only_holds_the_card_is_ended_as_stalled_and_the_card_is_free(desk):
    hung = desk.run("hung", "python hang.py", *STALL, "--json")
    assert (hung.code, hung.json()["state"], computing()) == (124, "stalled", [])


def test_what_a_run_leaves_on_the_card_is_gone_before_the_next(desk, flags):
    desk.start("first", f"setsid python burn.py 600 &>/dev/null & {flags.waits_for('seen')}", *LINGER)
    desk.world.until(computing)
    flags.set("seen")
    second = desk.run("second", "nvidia-smi --query-compute-apps=pid --format=csv", *LINGER).ok()
    assert (second.stdout.split(), answer(desk, "status", "second")["machineStack"]) == (["pid"], "first")


def test_a_machine_is_idle_only_once_its_card_is(desk):
    def states():
        return [row["state"] for row in answer(desk, "list")["machines"]]

    desk.cli("provision", "box", "--set", "idleMinutes=0.25").ok()
    desk.cli("health", "box").ok()
    desk.cli("sync", "box").ok()
    desk.cli("ssh", "box", "--", "setsid python burn.py 35 &>/dev/null &").ok()
    desk.world.until(computing)
    time.sleep(25)
    assert (states(), bool(computing())) == (["running"], True)
    desk.world.until(lambda: states() == ["stopped"])
