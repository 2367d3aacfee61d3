"""AWS and Vast.ai: what they add to `offers` and to the ladder, what they cost when off, and their request limits."""

import shutil
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

from bench.rig import ROUNDS, UP, Figure, api_calls, new_stack, run, timed, unpack_commit
from gpuladder.api.sandbox import open_sandbox
from sandbox.world import Sandbox
from tests.support.release import forget_later_lanes

REGIONS = (
    *("us-east-1", "us-east-2", "us-west-2", "ca-central-1", "eu-west-2"),
    *("eu-central-1", "eu-north-1", "ap-south-1", "ap-northeast-1", "ap-southeast-2"),
)
# The last commit that has neither lane.
BEFORE = "73a9c25"
MACHINES = 16
# The bucket of RunInstances: its size, and its refill each second.
_LAUNCHES_AT_ONCE, _LAUNCHES_A_SECOND = 5, 2
# The Price List's bucket takes longest to fill again.
_REFILL_SECONDS = 2.5
_QUICK_ROUNDS, _ENGINE_ROUNDS = 31, 9

Call = dict[str, Any]


def offers() -> Iterator[Figure]:
    aws = {"awsProfile": "sandbox", "awsRegions": ",".join(REGIONS)}
    stacks: dict[str, dict[str, str]] = {
        **{lane: {"lanes": lane} for lane in ("gcp", "runpod", "vast")},
        "one-region": aws | {"lanes": "aws", "awsRegions": REGIONS[0]},
        "aws": aws | {"lanes": "aws"},
        "all": aws | {"lanes": "gcp,aws,vast,runpod"},
    }
    with open_sandbox() as box:
        box.set_scenario({lane: {"latencyMs": 100} for lane in ("gcp", "aws", "vast", "runpod")})
        for stack, settings in stacks.items():
            new_stack(box, stack, gpu="24GB+", **settings)

        def ask(stack: str) -> float:
            time.sleep(_REFILL_SECONDS if "awsProfile" in stacks[stack] else 0)
            return timed(box, "gpuladder", "offers", stack, "--refresh")

        asked = api_calls(box, "offers", "all", "--refresh")
        rounds = [[ask(stack) for stack in stacks] for _ in range(ROUNDS)]
        seconds = dict(zip(stacks, map(median, zip(*rounds, strict=True)), strict=True))
        together = seconds.pop("all")
        for against, left_out in (("the slowest cloud", "one-region"), ("the slowest cloud or region", "aws")):
            slowest = max(seconds.keys() - {left_out}, key=lambda stack: seconds[stack])
            detail = f"{together:.2f} s against {seconds[slowest]:.2f} s ({slowest}); {asked} API calls"
            measure = f"`offers` over four clouds and ten AWS regions, against {against}"
            yield Figure(measure, together / seconds[slowest], 1.3, detail)
        yield Figure("API calls of that `offers` from the cache", api_calls(box, "offers", "all"), 0, "")


def dry_aws() -> Iterator[Figure]:
    ratios = []
    for _ in range(ROUNDS):
        with open_sandbox() as box:
            box.set_scenario({"aws": {"stock": [], "latencyMs": 100, "rateScale": 1}})
            new_stack(box, "issue-1", lanes="aws,runpod", awsProfile="sandbox", intent="capture-7b", bootstrap="false")
            run(box, *UP, "issue-1")
            calls = box.state()["calls"]
        launches = [call for call in calls if call["operation"] == "RunInstances"]
        left = min(call["at"] for call in calls if call["lane"] == "runpod" and call["at"] > launches[-1]["at"])
        refused = [call for call in launches if not _is_throttled(call)]
        ratios.append((left - launches[0]["at"]) / _back_to_back(refused))
    between = Counter(call["operation"] for call in calls if launches[0]["at"] <= call["at"] < left)
    yield Figure("falling through a dry AWS", median(ratios), 1.2, _counted(between))


def _back_to_back(launches: list[Call]) -> float:
    """The seconds that these take one after another, each waiting only for its region's bucket."""
    now, full_at = 0.0, defaultdict[str, float](float)
    for call in launches:
        region = call["query"]["region"]
        now = max(now, full_at[region] - (_LAUNCHES_AT_ONCE - 1) / _LAUNCHES_A_SECOND)
        full_at[region] = max(full_at[region], now) + 1 / _LAUNCHES_A_SECOND
        now += call["finished"] - call["at"]
    return now


def lanes_off() -> Iterator[Figure]:
    """Each side runs from a copy of its own, in a sandbox of its own, and its first round compiles its bytecode."""
    with ExitStack() as stack:
        folders = [Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2)]
        for package in ("components", "gpuladder", "providers"):
            shutil.copytree(Path(__file__).parents[1] / package, folders[0] / package)
        unpack_commit(BEFORE, folders[1])
        boxes = [stack.enter_context(open_sandbox()) for _ in folders]
        for box, folder in zip(boxes, folders, strict=True):
            box.env["PYTHONPATH"] = str(folder)
            forget_later_lanes(box.project)
            new_stack(box, "kept", lanes="runpod")
            new_stack(box, "again", lanes="runpod")
            new_stack(box, "unrented", gpu="24GB+")
            run(box, "gpuladder", "provision", "kept")

        def compared(measure: str, rounds: int, *commands: str) -> Figure:
            seconds: dict[Sandbox, list[float]] = {box: [] for box in boxes}
            for turn in range(rounds + 1):
                for box in boxes[:: -1 if turn % 2 else 1]:
                    seconds[box].append(sum(timed(box, "gpuladder", *command.split()) for command in commands))
            today, before = (times[1:] for times in seconds.values())
            ratio = median(ours / theirs for ours, theirs in zip(today, before, strict=True))
            detail = f"{median(today):.3f} s against {median(before):.3f} s"
            return Figure(f"{measure} with AWS and Vast.ai off, against before", ratio, 1.02, detail)

        yield compared("`--help`", _QUICK_ROUNDS, "--help")
        yield compared("`list`", _QUICK_ROUNDS, "list")
        yield compared("`offers` from the cache", _QUICK_ROUNDS, "offers unrented")
        yield compared("`provision` and `terminate`", _ENGINE_ROUNDS, "provision again", "terminate again --yes")


def aws_limits() -> Iterator[Figure]:
    yield _over_the_limits("aws", awsProfile="sandbox")


def vast_limits() -> Iterator[Figure]:
    yield _over_the_limits("vast", vastPace=1, vastTrustWith="repo")


def _over_the_limits(lane: str, **settings: object) -> Figure:
    """As many `provision` commands at once, and then as many `terminate`. The machines' own calls count too."""
    with open_sandbox() as box, ThreadPoolExecutor(MACHINES) as pool:
        box.set_scenario({lane: {"rateScale": 1, "latencyMs": 100, "bootSeconds": 20}})
        for stack in (stacks := [f"issue-{number + 1}" for number in range(MACHINES)]):
            new_stack(box, stack, lanes=lane, gpu="24GB+", **settings)
        starting = max(pool.map(lambda stack: timed(box, "gpuladder", "provision", stack), stacks))
        rented = len(box.state()["machines"])
        ending = max(pool.map(lambda stack: timed(box, "gpuladder", "terminate", stack, "--yes"), stacks))
        state = box.state()
    calls = [call for call in state["calls"] if call["lane"] == lane]
    if rented != MACHINES or state["machines"]:
        raise SystemExit(f"{rented} machines were rented on {lane}, and {len(state['machines'])} are left.")
    over = Counter(call["operation"] for call in calls if _is_throttled(call))
    detail = (
        f"of {len(calls)} calls; {starting:.0f} s to start and {ending:.0f} s to end{'; ' * bool(over)}{_counted(over)}"
    )
    return Figure(f"calls over a limit, {MACHINES} machines together on {lane}", over.total(), 0, detail)


def _is_throttled(call: Call) -> bool:
    return call["status"] == 429 or any(code in str(call["reply"]) for code in ("RequestLimitExceeded", "Throttling"))


def _counted(operations: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in operations.most_common())
