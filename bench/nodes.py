"""Several nodes: how their start, their training, their losses and their inputs compare with one machine's."""

import os
import re
import shlex
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import psutil
import requests

from bench.rig import Figure, new_stack, run, sampled_memory
from gpuladder.api.sandbox import open_sandbox
from tests.support.own_network import own_network
from tests.support.torch_env import FOLDER as TORCH

_ROUNDS, _STEPS, _INPUT_BYTES = 3, 2000, 100_000_000
_DDP = Path(__file__).parents[1] / "examples" / "ddp.py"


def starting() -> Iterator[Figure]:
    def until_the_command(nodes: int) -> float:
        with open_sandbox() as box:
            box.set_scenario({"gcp": {"bootSeconds": 20}})
            new_stack(box, "issue-1", lanes="gcp", gpu="none", nodes=nodes)
            began, said = time.time(), run(box, "gpuladder", "run", "1", "--", "echo at $(date +%s.%N)")
        return max(map(float, re.findall(r"at (\d+\.\d+)", said))) - began

    one, eight = map(median, zip(*([until_the_command(1), until_the_command(8)] for _ in range(_ROUNDS)), strict=True))
    yield Figure("8 nodes to the command's start, against 1", eight / one, 1.5, f"{eight:.1f} s against {one:.1f} s")


def training() -> Iterator[Figure]:
    variables = f"export PATH={shlex.quote(str(TORCH / 'bin'))}:$PATH OMP_NUM_THREADS=1"
    script = f"{shlex.quote(str(_DDP))} --steps {_STEPS} --save-every 0"
    with open_sandbox() as box:
        new_stack(box, "issue-1", lanes="gcp", gpu="none", nodes=2)
        run(box, "gpuladder", "provision", "1")
        told = run(box, "gpuladder", "run", "1", "--", "echo head $MASTER_ADDR on $GLOO_SOCKET_IFNAME")
        head, interface = re.findall(r"head (\S+) on (\S+)", told)[0]

        def by_hand(rank: int) -> str:
            launcher = f"torchrun --nnodes 2 --node-rank {rank} --master-addr {head} --master-port 29500"
            line = f"{variables} GLOO_SOCKET_IFNAME={interface}; {launcher} {script}"
            return run(box, "gpuladder", "ssh", "1", "--node", str(rank), "--", line)

        def both() -> list[float]:
            with ThreadPoolExecutor(2) as pool:
                plain = "".join(pool.map(by_hand, range(2)))
            under_us = run(box, "gpuladder", "run", "1", "--", f"{variables}; torchrun {script}")
            return [float(re.findall(r"([\d.]+) steps a second", it)[0]) for it in (plain, under_us)]

        base, ours = map(median, zip(*(both() for _ in range(_ROUNDS)), strict=True))
    measure = "time for a step under us, against torchrun started by hand"
    yield Figure(measure, base / ours, 1 / 0.98, f"{ours:.0f} steps a second against {base:.0f}")


def losses() -> Iterator[Figure]:
    for what, target in (("silent loss", 30), ("exit", 5)):
        delays = [_until_the_others_end(rank, is_silent=what != "exit") for rank in (0, 1)]
        detail = f"{delays[0]:.1f} s for the head, and {delays[1]:.1f} s for a worker"
        yield Figure(f"a node's {what} to the others' end, s", max(delays), target, detail)


def _until_the_others_end(rank: int, *, is_silent: bool) -> float:
    """The others ignore TERM, as a rank that waits in a collective does."""
    with open_sandbox() as box:
        new_stack(box, "issue-1", lanes="gcp", gpu="none", nodes=3, recoveries=0)
        folder, own = shlex.quote(str(box.root)), "$GPULADDER_NODE_RANK"
        line = (
            f"trap '' TERM; until [ -e {folder}/exit-{own} ]; do touch {folder}/alive-{own}; sleep 0.05; done; exit 3"
        )
        run(box, "gpuladder", "run", "1", "--detach", "--", line)
        time.sleep(3)
        (lost,) = [it for it in box.state()["machines"] if it["name"].endswith(f"node{rank}")]
        began = time.time()
        if is_silent:
            requests.post(f"{box.url}/machines/{lost['id']}/freeze", timeout=30).raise_for_status()
        else:
            (box.root / f"exit-{rank}").touch()
        while time.time() - (last := max(it.stat().st_mtime for it in box.root.glob("alive-*"))) < 2:
            time.sleep(0.2)
        return last - began


def an_input() -> Iterator[Figure]:
    def sent(nodes: int) -> int:
        """The nodes talk to each other in their own namespaces, so loopback carries only what the client sends."""
        with own_network(), open_sandbox() as box:
            new_stack(box, "issue-1", lanes="gcp", gpu="none", nodes=nodes)
            (box.project / "data").write_bytes(os.urandom(_INPUT_BYTES))
            before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
            run(box, "gpuladder", "run", "1", "--input", "data", "--", f"test $(wc -c <data) = {_INPUT_BYTES}")
            return psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before

    size = sent(8)
    detail = f"{size / 1e6:.0f} MB for {_INPUT_BYTES / 1e6:.0f} MB, with the bootstrap's own traffic"
    yield Figure("times that a local input to 8 nodes leaves this computer", round(size / _INPUT_BYTES), 1, detail)


def many() -> Iterator[Figure]:
    (calls_8, memory_8), (calls_64, memory_64) = _calls_and_memory(8), _calls_and_memory(64)
    yield Figure("API calls, 64 nodes against 8", calls_64 / calls_8, 8, f"{calls_64} against {calls_8}")
    detail = f"{memory_64:.0f} MB against {memory_8:.0f} MB"
    yield Figure("the client's memory, 64 nodes against 8", memory_64 / memory_8, 8, detail)


def _calls_and_memory(nodes: int) -> tuple[int, float]:
    with open_sandbox() as box, sampled_memory() as peaks:
        box.set_scenario({"machines": {"namespaces": False}})
        new_stack(box, "issue-1", lanes="gcp", gpu="none", nodes=nodes, watchdogSeconds=60)
        for words in (["provision", "1", "--no-bootstrap"], ["list"], ["terminate", "1", "--yes"]):
            run(box, "gpuladder", *words)
        return len(box.state()["calls"]), sum(peaks.values())
