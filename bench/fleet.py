"""`list` and `reap` with many stacks."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median

from bench.rig import DESTROY, ROUNDS, UP, Copier, Figure, new_stack, run, timed
from gpuladder.api.sandbox import open_sandbox
from sandbox.world import Sandbox

EXPIRED = 20


def listing() -> Iterator[Figure]:
    with ExitStack() as stack:
        boxes = [stack.enter_context(open_sandbox()) for _ in range(2)]
        for box, stacks, foreign in zip(boxes, (20, 200), (100, 1000), strict=True):
            copier = Copier(box)
            ours = [copier.copy(issue) for issue in range(1, stacks + 1)]
            box.set_scenario({"runpod": {"pods": [*ours, {"name": "team-{n}", "copies": foreign}]}})
        before = len(boxes[1].state()["calls"])
        rounds = [[timed(box, "gpuladder", "list") for box in boxes] for _ in range(ROUNDS)]
        calls = (len(boxes[1].state()["calls"]) - before) / ROUNDS
    few, many = (median(times) for times in zip(*rounds, strict=True))
    yield Figure("list, 200 stacks against 20", many / few, 3, f"{many:.2f} s against {few:.2f} s, {calls:g} API calls")


def reaping() -> Iterator[Figure]:
    """The 20 destroys in turn are spread between the reaps, four after each."""
    reaps, in_turn = [], 0.0
    with open_sandbox() as box:
        box.set_scenario({"runpod": {"deleteSeconds": 10}})
        for turn in range(1, ROUNDS + 1):
            _rent_expired(box, range(100 * turn, 100 * turn + EXPIRED))
            reaps.append(timed(box, "gpuladder", "reap"))
            singles = _rent_expired(box, range(100 * turn + 50, 100 * turn + 50 + EXPIRED // ROUNDS))
            in_turn += sum(timed(box, *DESTROY, stack) for stack in singles)
            if box.state()["machines"]:
                raise SystemExit("A pod was left behind.")
    yield Figure("reap of 20", median(reaps) / in_turn, 1 / 3, f"{median(reaps):.0f} s against {in_turn:.0f} s")


def _rent_expired(box: Sandbox, issues: range) -> list[str]:
    """Returns the stacks. A `Copier`'s pods would not do: the gate deletes none that it cannot search for work."""

    def rent(issue: int) -> str:
        new_stack(box, stack := f"issue-{issue}", lanes="runpod", ttlDays=1 / 86400)
        run(box, *UP, stack)
        return stack

    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(rent, issues))
