"""The time that is billed or lost between the clouds' answers, read from the sandbox's own log."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from bench.rig import ROUNDS, UP, Figure, new_stack, run
from gpuladder.api.sandbox import open_sandbox

# Spread over 5 to 30 s, and over the second, so that no polling interval falls in step with them.
BOOT_SECONDS = (5.0, 11.2, 17.4, 23.6, 29.8)


def first_step() -> Iterator[Figure]:
    for lane in ("runpod", "gcp"):
        delays, rates = [], []
        for boot in BOOT_SECONDS:
            with open_sandbox() as box:
                box.set_scenario({lane: {"bootSeconds": boot}})
                new_stack(box, "issue-1", lanes=lane)
                run(box, *UP, "issue-1")
                state = box.state()
            (machine,) = state["machines"]
            answered = machine["sshSince"]
            delays.append(next(c["at"] for c in machine["commands"] if c["command"] == "bash -s tools") - answered)
            polls = [
                c["at"] for c in state["calls"] if c["caller"] == "user" and answered - boot + 3 < c["at"] < answered
            ]
            rates.append((len(polls) - 1, polls[-1] - polls[0]))
        rate = sum(count for count, _ in rates) / sum(seconds for _, seconds in rates)
        detail = f"{min(delays):.2f} to {max(delays):.2f} s"
        yield Figure(f"SSH answering to first step, s, {lane}", median(delays), 1, detail)
        yield Figure(f"API calls a second while waiting, {lane}", rate, 1, "between polls, from 3 s into each boot")


def dry_gcp() -> Iterator[Figure]:
    ratios, overlaps = [], 0
    for _ in range(ROUNDS):
        with open_sandbox() as box:
            box.set_scenario({"gcp": {"stock": [], "latencyMs": 100}})
            new_stack(box, "issue-1", intent="capture-7b", bootstrap="false")
            run(box, *UP, "issue-1")
            calls = box.state()["calls"]
        inserts = [call for call in calls if call["operation"] == "instances.insert"]
        waits = [call for call in calls if call["operation"].endswith("Operations.wait")]
        left = min(call["at"] for call in calls if call["lane"] == "runpod" and call["at"] > inserts[0]["at"])
        unavoidable = sum(call["finished"] - call["at"] for call in inserts + waits)
        ratios.append((left - inserts[0]["at"]) / unavoidable)
        overlaps += sum(
            not any(first["finished"] <= wait["at"] and wait["finished"] <= second["at"] for wait in waits)
            for first, second in pairwise(inserts)
        )
    yield Figure("falling through a dry GCP", median(ratios), 1.2, f"{len(inserts)} zones, an insert and a wait each")
    yield Figure("creates sent while another was in flight", overlaps, 0, "in those runs")
