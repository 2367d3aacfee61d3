"""What a run adds to a machine's time: its start, its release, its log's delay, and a sweep."""

import subprocess
import time
from collections.abc import Iterator
from statistics import median

from bench.rig import POD_DELETES, ROUNDS, Figure, new_stack, run, timed
from bench.store_rig import open_store_rig
from gpuladder.api.sandbox import open_sandbox

MEMBERS, IN_TURN = 16, 3


def nothing_to_nothing() -> Iterator[Figure]:
    runs, by_hand = [], []
    with open_sandbox() as box:
        for turn in range(1, ROUNDS + 1):
            for name in (f"{turn}", f"{turn}-b"):
                new_stack(box, f"issue-{name}", lanes="runpod")
            runs.append(timed(box, "gpuladder", "run", f"{turn}", "--", "true"))
            provision = timed(box, "gpuladder", "provision", f"{turn}-b")
            by_hand.append(provision + timed(box, "gpuladder", "terminate", f"{turn}-b", "--yes"))
    ours, base = median(runs), median(by_hand)
    yield Figure(
        "`run -- true` against provision and terminate", ours / base, 1.1, f"{ours:.1f} s against {base:.1f} s"
    )


def release() -> Iterator[Figure]:
    with open_store_rig() as rig:
        new_stack(rig.box, "issue-1", lanes="runpod", watchdogSeconds=10)
        for kind, flags in (("pulled over SSH", ()), ("saved to S3", ("--results", rig.results()))):
            delays = []
            for _ in range(ROUNDS):
                line = f"sleep 2; mkdir out; echo result >out/a; {rig.stamp('exited')}"
                run(rig.box, "gpuladder", "run", "1", "--output", "out", *flags, "--", line)
                exited, calls = rig.stamped("exited"), rig.box.state()["calls"]
                delays.append(
                    min(it["at"] for it in calls if it["operation"] in POD_DELETES and it["at"] > exited) - exited
                )
            detail = f"{min(delays):.2f} to {max(delays):.2f} s"
            yield Figure(f"exit to the delete call, s, {kind}", median(delays), 1.5, detail)


def log_delay() -> Iterator[Figure]:
    line = "echo up; until [ -e ~/attached ]; do sleep 0.1; done; for _ in {1..50}; do date +%s.%N; sleep 0.13; done"
    with open_sandbox() as box:
        new_stack(box, "issue-1", lanes="runpod")
        command, unread = ["gpuladder", "run", "1", "--", line], subprocess.DEVNULL
        with subprocess.Popen(command, cwd=box.project, env=box.env, stdout=subprocess.PIPE, stderr=unread) as client:
            assert client.stdout is not None
            client.stdout.readline()
            run(box, "touch", f"{box.state()['machines'][0]['home']}/attached")
            delays = [time.time() - float(written) for written in client.stdout]
    yield Figure("a log line to the screen, s", median(delays), 0.5, f"at most {max(delays):.2f} s, of {len(delays)}")


def sweep() -> Iterator[Figure]:
    with open_sandbox() as box:
        box.set_scenario({"runpod": {"bootSeconds": 20}})
        new_stack(box, "issue-1", lanes="runpod")
        each = ("--each", f"N={','.join(map(str, range(MEMBERS)))}", "--parallel", str(MEMBERS))
        together = timed(box, "gpuladder", "run", "1", *each, "--", "true")
        in_turn = MEMBERS * median(timed(box, "gpuladder", "run", "1", "--", "true") for _ in range(IN_TURN))
    yield Figure("a sweep of 16 against 16 runs", together / in_turn, 0.25, f"{together:.0f} s against {in_turn:.0f} s")
