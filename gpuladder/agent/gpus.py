"""Which of a computer's GPUs are this run's, and what nvidia-smi says of them."""

import os
import re
import subprocess

from gpuladder.agent.assignment import Assignment

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


def use_only(job: Assignment, gpu_positions: list[int]) -> None:
    """From here on, this process and its command see only those of the machine's GPUs."""
    if 0 < job.gpus < job.machine_gpus and gpu_positions:
        visible = os.environ.get(VISIBLE_GPUS)
        cards = visible.split(",") if visible else list(map(str, range(job.machine_gpus)))
        os.environ[VISIBLE_GPUS] = ",".join(cards[position] for position in gpu_positions)


def our_gpus() -> list[str]:
    """The indexes of the machine's cards on a computer that it shares. It is empty where all are ours."""
    visible = os.environ.get(VISIBLE_GPUS, "")
    return visible.split(",") if re.fullmatch(r"[\d,]+", visible) else []


def query_our_gpus(*fields: str, seconds: float) -> list[tuple[int, ...]]:
    """Those fields of nvidia-smi's for each card that has a number in all of them. Nothing if it does not answer."""
    query = ["nvidia-smi", f"--query-gpu=index,{','.join(fields)}", "--format=csv,noheader,nounits"]
    try:
        shown = subprocess.run(query, capture_output=True, timeout=seconds, check=True).stdout.decode(errors="replace")
    except (OSError, subprocess.SubprocessError):
        return []
    rows, ours = re.findall(r"(?m)^(\d+)" + r", *(\d+)" * len(fields), shown), our_gpus()
    return [tuple(map(int, values)) for index, *values in rows if not ours or index in ours]
