"""Each part fails at each step of a run that is handed to a machine, on the real engine with a real S3 server."""

import signal
import sys
from itertools import product

import pytest

from tests.chaos.test_run_faults import Trouble, _send
from tests.support.runs import WRITE, processes, pulled, status, use

# The client waits at the step until the test lets it go on.
CLIENT = """
import pathlib, sys, time, gpuladder
from gpuladder.remote.remote_run import RemoteRun
method, when, folder, line = sys.argv[1:]
usual = getattr(RemoteRun, method)
def pause():
    pathlib.Path(folder, "paused").touch()
    while not pathlib.Path(folder, "struck").exists():
        time.sleep(0.05)
def paused(*arguments, **options):
    if when == "before":
        pause()
    result = usual(*arguments, **options)
    if when == "after":
        pause()
    return result
setattr(RemoteRun, method, paused)
try:
    gpuladder.Project.open().submit(gpuladder.Job(name="b", run=line, outputs=["out"], linger="1s"))
except gpuladder.GpuladderError as error:
    sys.exit(str(error))
"""
STEPS = {"offered": ("offer", "after"), "recorded": ("submit", "before"), "queued": ("submit", "after")}
VICTIMS = ("client", "agent", "machine", "network", "store", "disk")
IN_CI = ("queued", "machine")
CASES = [
    pytest.param(*case, marks=pytest.mark.slow if case == IN_CI else pytest.mark.chaos)
    for case in product(STEPS, VICTIMS)
]


@pytest.mark.parametrize(("step", "victim"), CASES)
def test_a_run_on_record_is_started_once_while_two_clients_and_the_reaper_race(
    world, bucket, flags, shrink, step, victim
):
    world.configure_team(lanes="runpod", graceMinutes=0.25, minFreeDiskGb=0.01, **use(world, bucket))
    trouble = Trouble(world, bucket, None)
    if victim == "disk":
        shrink(trouble.filler.parent, 100)
    world.cli("run", "a", "--linger", "1s", "--detach", "--", flags.waits_for("go")).ok()
    client = world.start(
        sys.executable,
        "-c",
        CLIENT,
        *STEPS[step],
        str(flags.folder),
        f"{flags.count}; {WRITE}",
        real=victim == "client",
    )
    flags.until("paused")
    if victim == "agent":
        _send(processes(world.env["SANDBOX_MARKER"], "supervise"), signal.SIGKILL)
    else:
        trouble.strike(victim, client)
    flags.set("struck")
    first = None if victim == "client" else world.finish(client)
    assert first is None or "Traceback" not in first.text, first.text
    bucket.relay.mend()
    trouble.filler.unlink(missing_ok=True)
    flags.set("go")

    commands = [("wait", "b"), ("wait", "b"), ("reap",)]
    racers = [world.start("gpuladder", *words) for words in commands]
    ended = [world.finish(racer) for racer in racers]
    if "has no run" in ended[0].text:
        # Only a client that was killed, or that said that it had failed, before the run was on record.
        assert (step, flags.starts(), first is None or first.code != 0) == ("offered", [], True), world.transcript
    else:
        assert (ended[0].code, ended[1].code, len(flags.starts())) == (0, 0, 1), world.transcript
        assert (status(world, "b")["state"], pulled(world, "b")) == ("succeeded", {"out/a.txt": "result\n"})
    world.cli("wait", "a").ok()
    world.until(lambda: not trouble.billing())
    world.cli("reap").ok()
    assert len(flags.starts()) <= 1
    world.assert_nothing_left()
