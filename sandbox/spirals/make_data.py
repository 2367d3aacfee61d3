"""Two spirals that wind around each other, with noise."""

import json
import math
import random
from pathlib import Path

Point = tuple[float, float, int]


def spirals(count: int = 240) -> list[Point]:
    chance, points = random.Random(0), []
    for number in range(count):
        radius, label = chance.uniform(0.1, 1), number % 2
        angle = 5 * radius + math.pi * label + chance.gauss(0, 0.75)
        points.append((radius * math.cos(angle), radius * math.sin(angle), label))
    return points


if __name__ == "__main__":
    Path("points.json").write_text(json.dumps(spirals()))
