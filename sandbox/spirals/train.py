"""Teaches a network of one hidden layer to tell the spirals apart. It knows nothing of gpuladder."""

import json
import math
import os
import random
import struct
import time
import zlib
from pathlib import Path

LR, WIDTH = float(os.environ.get("LR", "0.03")), int(os.environ.get("WIDTH", "16"))
EPOCHS, PAUSE = int(os.environ.get("EPOCHS", "120")), float(os.environ.get("PAUSE", "0"))
PIXELS = 96

chance = random.Random(1)
hidden = [[chance.gauss(0, 2), chance.gauss(0, 2), chance.gauss(0, 1)] for _ in range(WIDTH)]
last = [chance.gauss(0, 0.3) for _ in range(WIDTH)]


def forward(x: float, y: float) -> tuple[list[float], float]:
    units = [math.tanh(a * x + b * y + c) for a, b, c in hidden]
    return units, (1 + math.tanh(sum(unit * last[number] for number, unit in enumerate(units)) / 2)) / 2


def learn(x: float, y: float, label: int) -> float:
    units, guess = forward(x, y)
    for number, unit in enumerate(units):
        step, (a, b, c) = LR * (guess - label) * last[number] * (1 - unit * unit), hidden[number]
        hidden[number] = [a - step * x, b - step * y, c - step]
        last[number] -= LR * (guess - label) * unit
    return loss_of(guess, label)


def loss_of(guess: float, label: int) -> float:
    return -math.log(max(1e-9, guess if label else 1 - guess))


def judged(points: list[tuple[float, float, int]]) -> dict[str, float]:
    guesses = [(forward(x, y)[1], label) for x, y, label in points]
    return {
        "val_loss": sum(loss_of(guess, label) for guess, label in guesses) / len(points),
        "accuracy": sum((guess > 0.5) == label for guess, label in guesses) / len(points),
    }


def picture() -> bytes:
    """A PNG of what the network says of each place."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    places, rows = [2 * number / PIXELS - 1 for number in range(PIXELS)], bytearray()
    for y in places:
        rows.append(0)
        for guess in (forward(x, y)[1] for x in places):
            rows.extend((int(60 + 180 * guess), 130, int(230 - 180 * guess)))
    header = struct.pack(">IIBBBBB", PIXELS, PIXELS, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


points = json.loads(Path("points.json").read_text())
seen, unseen = points[:160], points[160:]
(out := Path("out")).mkdir(exist_ok=True)
for epoch in range(1, EPOCHS + 1):
    chance.shuffle(seen)
    row = {"loss": sum(learn(*point) for point in seen) / len(seen), **judged(unseen)}
    with (out / "metrics.jsonl").open("a") as file:
        print(json.dumps({"step": epoch, **row}), file=file)
    print(f"epoch {epoch}:", ", ".join(f"{name} {value:.4f}" for name, value in row.items()), flush=True)
    time.sleep(PAUSE)
(out / "weights.json").write_text(json.dumps({"hidden": hidden, "last": last}, indent=1))
(out / "boundary.png").write_bytes(picture())
