"""When the watchdog ends a machine, and how. tests/end_to_end has each lane's end, and the way of the terms to it."""

import subprocess
import time

import pytest

from gpuladder.agent.written import next_tick
from tests.support.sshd import wait_until

pytestmark = pytest.mark.slow


def turns_pass(machine, count):
    report, start = machine.home / ".gpuladder" / "watchdog", time.time()
    wait_until(lambda: int(report.read_text().split()[1]) >= start + count, lambda: "the watchdog has ended")


@pytest.mark.parametrize(("guard", "end"), [(None, "terminate"), ('test -n "$TOKEN"', "terminate"), ("false", "stop")])
def test_at_expiry_it_deletes_only_when_the_guard_passes(machine, guard, end):
    (machine.home / ".gpuladder" / "exports").write_text("export TOKEN=secret\n")
    machine.boot(grace=0, life=0, guard=guard)
    assert machine.end() == end


@pytest.mark.parametrize("status", [0, 1])
def test_the_guard_runs_once_before_an_idle_stop_and_is_no_session(machine, status):
    machine.boot(idle=1, guard=f"echo ran >>~/guarded; sleep 3; exit {status}")
    assert (machine.end(), (machine.home / "guarded").read_text()) == ("stop", "ran\n")


@pytest.mark.parametrize("use", ["a GPU", "a session"])
def test_it_is_idle_only_once_it_has_stopped_having(machine, use):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as shell:
        if use == "a GPU":
            machine.use_gpu(90)
        else:
            (machine.home / ".gpuladder" / "sessions" / str(shell.pid)).touch()
        machine.boot(idle=1)
        turns_pass(machine, 4)
        machine.use_gpu(0)
    assert machine.end() == "stop"


def test_a_stop_that_erases_the_disk_waits_until_nothing_on_it_is_newer_than_the_bootstrap(machine):
    (machine.ours / "ready").touch()
    next_tick(machine.ours / "tick")
    (notes := machine.checkout / "notes").touch()
    machine.boot(idle=1, grace=0, stop_erases="yes")
    turns_pass(machine, 4)
    notes.unlink()
    assert machine.end() == "stop"
