"""Trains a small network to tell two spirals apart, on a CPU and with the standard library alone.

    gpuladder run 156 --checkpoint checkpoints --output out --results s3://lab/runs -- python3 train.py

It shows what a recovered run needs: a checkpoint that holds all of the state, the random generator's too, and that is
replaced in one step. So however often it is interrupted, it ends with the same weights."""

import argparse
import json
import math
import os
import random
import signal
import sys
import threading
from pathlib import Path

CHECKPOINT, WEIGHTS = Path("checkpoints/state.json"), Path("out/weights.json")
HIDDEN, POINTS, CHECKPOINT_EPOCHS = 32, 1000, 10

# Each hidden unit's two input weights, its bias and its output weight.
Network = list[list[float]]
Point = tuple[float, float, int]


def spirals() -> list[Point]:
    turns = ((0.2 + number / POINTS, number % 2) for number in range(POINTS))
    return [(r * math.cos(5 * r + math.pi * side), r * math.sin(5 * r + math.pi * side), side) for r, side in turns]


def train_one_epoch(network: Network, points: list[Point], rate: float) -> float:
    """Returns the share of the points that it got right."""
    right = 0
    for x, y, label in points:
        hidden = [math.tanh(unit[0] * x + unit[1] * y + unit[2]) for unit in network]
        logit = sum(unit[3] * value for unit, value in zip(network, hidden, strict=True))
        right += (logit > 0) == label
        step = rate * ((1 + math.tanh(logit / 2)) / 2 - label)
        for unit, value in zip(network, hidden, strict=True):
            inner = step * unit[3] * (1 - value * value)
            unit[:] = unit[0] - inner * x, unit[1] - inner * y, unit[2] - inner, unit[3] - step * value
    return right / len(points)


def write(path: Path, content: object) -> None:
    path.parent.mkdir(exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(content))
    draft.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=100)
    epochs, rate = parser.parse_args().epochs, float(os.environ.get("LR", "0.03"))
    dice, points, done = random.Random(0), spirals(), 0
    network = [[dice.gauss(0, 1) for _ in range(4)] for _ in range(HIDDEN)]
    if CHECKPOINT.exists():
        done, network, (version, state, gauss) = json.loads(CHECKPOINT.read_text())
        dice.setstate((version, tuple(state), gauss))
        print(f"resuming after epoch {done}")

    # TERM comes before a preemption or a time limit, with some seconds to save in.
    told_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())
    for epoch in range(done + 1, epochs + 1):
        accuracy = train_one_epoch(network, dice.sample(points, len(points)), rate)
        if epoch % CHECKPOINT_EPOCHS == 0 or told_to_stop.is_set():
            write(CHECKPOINT, [epoch, network, dice.getstate()])
            print(f"epoch {epoch}: accuracy {accuracy:.3f}")
            if told_to_stop.is_set():
                sys.exit(128 + signal.SIGTERM)
    write(WEIGHTS, network)


if __name__ == "__main__":
    main()
