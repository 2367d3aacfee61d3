"""Trains a small network with DistributedDataParallel, on GPUs with NCCL or on CPUs with Gloo.

    gpuladder run ddp --nodes 2 --checkpoint ck --output out --results s3://lab/runs -- torchrun ddp.py

Every rank writes its share of a distributed checkpoint to ck/step-N/ on its own disk. A step's batch depends only on
the step and the rank. So however often it is interrupted, it ends with the same weights."""

import argparse
import json
import os
import shutil
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn.parallel import DistributedDataParallel

CHECKPOINTS, WEIGHTS = Path("ck"), Path("out/weights.json")
INPUTS, HIDDEN, BATCH, KEPT_SAVES = 8, 32, 64, 2


def saves() -> dict[int, Path]:
    return {int(path.name.removeprefix("step-")): path for path in CHECKPOINTS.glob("step-*")}


def newest_whole_step() -> int:
    """The newest save that every rank can read, or 0. PyTorch writes .metadata last, and on rank 0 alone."""
    shards = dist.get_world_size()
    mine = {
        step for step, it in saves().items() if (it / ".metadata").exists() and len([*it.glob("*.distcp")]) >= shards
    }
    of_all: list[set[int]] = [set() for _ in range(shards)]
    dist.all_gather_object(of_all, mine)
    return max(set.intersection(*of_all), default=0)


def delete_old_saves(newest: int) -> None:
    for step in sorted(step for step in saves() if step <= newest)[:-KEPT_SAVES]:
        # Nodes that share a disk race to do this.
        shutil.rmtree(CHECKPOINTS / f"step-{step}", ignore_errors=True)


def state_of(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> dict:
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--save-every", type=int, default=20, help="steps between two saves; 0 for no saves")
    parser.add_argument("--pause", type=float, default=0, help="seconds to sleep in each step")
    given = parser.parse_args()

    local_rank = int(os.environ["LOCAL_RANK"])
    device = torch.device("cuda", local_rank) if torch.cuda.is_available() else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(INPUTS, HIDDEN), torch.nn.Tanh(), torch.nn.Linear(HIDDEN, 1))
    model = DistributedDataParallel(network.to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    if done := newest_whole_step():
        dcp.load(state := state_of(model, optimizer), checkpoint_id=saves()[done])
        set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    print(f"rank {rank} of {ranks}: training on {device} from step {done}")

    began = time.monotonic()
    for step in range(done + 1, given.steps + 1):
        inputs = torch.randn(BATCH, INPUTS, generator=torch.Generator().manual_seed(step * ranks + rank)).to(device)
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sin().sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(given.pause)
        if given.save_every and step % given.save_every == 0:
            dcp.save(state_of(model, optimizer), checkpoint_id=CHECKPOINTS / f"step-{step}")
            print(f"rank {rank}: saved step {step}, loss {loss.item():.4f}")
            if local_rank == 0:
                delete_old_saves(step)

    if rank == 0:
        print(f"{(given.steps - done) / (time.monotonic() - began):.3f} steps a second")
        WEIGHTS.parent.mkdir(exist_ok=True)
        WEIGHTS.write_text(json.dumps({name: it.tolist() for name, it in network.state_dict().items()}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
