"""What the tests of runs on several nodes share."""

import os
import re

from tests.support.torch_env import torch_bin


def with_torch():
    """The nodes use the tests' own environment, since installing PyTorch on each would take minutes."""
    return f"--env=PATH={torch_bin()}:{os.defpath}", "--env=OMP_NUM_THREADS=1"


def node(world, rank):
    """The running member that has this rank."""
    running = [it for it in world.machines() if it["status"] == "running"]
    (found,) = [it for it in running if re.search(rf"-node{rank}\b", it["name"])]
    return found


def on_node(rank, line):
    return f"if [ $GPULADDER_NODE_RANK = {rank} ]; then {line}; fi"


def read_until(world, process, words):
    """What it has printed up to the first line with those words."""
    said = ""
    while words not in (line := process.stdout.readline()):
        assert line, said + world.finish(process).text
        said += line
    return said + line
