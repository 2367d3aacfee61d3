"""`terminate` of a machine with nothing to keep, against the release's, which did not look."""

import tempfile
from collections.abc import Iterator
from statistics import median

from bench.rig import Figure, new_stack, run, timed, unpack_commit
from gpuladder.api.sandbox import open_sandbox
from tests.support.release import forget_later_lanes

RELEASE = "6d0add6"
ROUNDS = 9


def against_the_release() -> Iterator[Figure]:
    """Each side terminates a machine that it has provisioned itself, and has its bytecode compiled by then."""
    with tempfile.TemporaryDirectory() as release, open_sandbox() as box:
        unpack_commit(RELEASE, release)
        forget_later_lanes(box.project)
        sides = {"today": "", "release": f"{release}:{release}/compat"}
        seconds: dict[str, list[float]] = {side: [] for side in sides}
        for turn in range(ROUNDS + 1):
            for side, path in sides.items():
                box.env["PYTHONPATH"], stack = path, f"{side}-{turn}"
                new_stack(box, stack, lanes="runpod")
                run(box, "gpuladder", "provision", stack)
                seconds[side].append(timed(box, "gpuladder", "terminate", stack, "--yes"))
        ours, theirs = (median(times[1:]) for times in seconds.values())
    measure = "`terminate` with nothing to keep, against the release's"
    yield Figure(measure, ours / theirs, 1.1, f"{ours:.2f} s against {theirs:.2f} s")
