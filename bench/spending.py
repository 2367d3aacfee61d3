"""`offers`, choosing by price, and `cost`."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from shutil import rmtree
from statistics import median

from bench.rig import DESTROY, ROUNDS, UP, Figure, api_calls, new_stack, run, timed
from gpuladder.api.sandbox import open_sandbox
from gpuladder.core.costs import CostRecord
from gpuladder.core.records import Machine, Marker, Site
from sandbox.world import Sandbox

SLOW_CLOUDS = {"gcp": {"latencyMs": 100}, "runpod": {"latencyMs": 100}}


def offers() -> Iterator[Figure]:
    with open_sandbox() as box:
        box.set_scenario(SLOW_CLOUDS)
        stacks = {"gcp-alone": "gcp", "runpod-alone": "runpod", "all": "gcp,runpod"}
        for stack, lanes in stacks.items():
            new_stack(box, stack, lanes=lanes, gpu="24GB+")
        rounds = [[timed(box, "gpuladder", "offers", stack, "--refresh") for stack in stacks] for _ in range(ROUNDS)]
        *alone, together = (median(times) for times in zip(*rounds, strict=True))
        detail = f"{together:.2f} s against {max(alone):.2f} s"
        yield Figure("offers over all lanes against the slowest", together / max(alone), 1.3, detail)
        yield Figure("API calls of offers", api_calls(box, "offers", "all", "--refresh"), 3, "one for each list")
        yield Figure("API calls of offers from the cache", api_calls(box, "offers", "all"), 0, "")


def choosing() -> Iterator[Figure]:
    """Against an intent that gets the same card. Every `up` starts with no cache."""
    for lane, gpu in (("runpod", "80GB+"), ("gcp", "24GB+")):
        with open_sandbox() as box:
            box.set_scenario(SLOW_CLOUDS)
            new_stack(box, "intent", lanes=lane, gcpAttemptsPerDay=99)
            new_stack(box, "price", lanes=lane, gcpAttemptsPerDay=99, gpu=gpu, order="cheapest", maxPrice=9)

            def up(stack: str, box: Sandbox = box) -> float:
                rmtree(box.home / ".cache" / "gpuladder" / "catalogs", ignore_errors=True)
                seconds = timed(box, *UP, stack)
                run(box, *DESTROY, stack)
                return seconds

            rounds = [(up("intent"), up("price")) for _ in range(ROUNDS)]
        plain, chosen = (median(times) for times in zip(*rounds, strict=True))
        yield Figure(f"up, choosing by price, {lane}", chosen / plain, 1.1, f"{chosen:.2f} s against {plain:.2f} s")


def cost() -> Iterator[Figure]:
    with ExitStack() as stack:
        boxes = [stack.enter_context(open_sandbox()) for _ in range(2)]
        for box, records in zip(boxes, (1000, 10_000), strict=True):
            _write_records(box, records // 2)
        rounds = [[timed(box, "gpuladder", "cost", "--by", "owner") for box in boxes] for _ in range(ROUNDS)]
    few, many = (median(times) for times in zip(*rounds, strict=True))
    yield Figure("cost, 10,000 records against 1,000", many / few, 3, f"{many:.2f} s against {few:.2f} s")


def _write_records(box: Sandbox, machines: int) -> None:
    """Two for each machine, as when it is rented and terminated."""
    (folder := box.root / "state" / ".pulumi" / "gpuladder-costs" / "gpuladder").mkdir(parents=True)
    site, now = Site(key="runpod", lane="runpod"), int(time.time())
    for number in range(machines):
        marker = Marker(token=f"{number:032x}", owner=f"owner-{number % 20}", claimed=now - 600 * (number + 6))
        machine = Machine(id=str(number), name=f"epm-{number}", status="running", marker=marker, cost_per_hour=2)
        for record in (
            CostRecord.of(site, machine, "rented", marker.claimed),
            CostRecord.of(site, machine, "gone", marker.claimed + 3000),
        ):
            (folder / f"{record.key}.json").write_text(record.model_dump_json(by_alias=True))
