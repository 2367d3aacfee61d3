"""The watchdog in a container of the stand-in, with the instance's own key and no client."""

import time
from pathlib import Path

import pytest

from gpuladder.core import power
from gpuladder.core.records import Terms, WatchdogStart
from gpuladder.lanes.vast import create
from sandbox.credentials import VAST_INSTANCE_KEY_PREFIX
from sandbox.processes import SANDBOX_MARKER
from tests.support.runs import processes
from tests.support.sshd import wait_until
from tests.support.vast import host

pytestmark = pytest.mark.slow
EXPIRED = {"ttlDays": 1 / 86400, "graceMinutes": 0, "watchdogSeconds": 1}


def until(vast, condition):
    wait_until(condition, lambda: str(vast.machines()), 30)


def has_reported(vast):
    return (Path(vast.machine()["home"]) / ".gpuladder" / "watchdog").exists()


def test_it_deletes_an_instance_whose_client_died_right_after_the_create(vast):
    vast.scenario(badHosts=0)
    vast.create(**EXPIRED)
    until(vast, lambda: vast.machines() == [])
    assert vast.calls("delete", "attachSshKey") == []


def test_an_instance_whose_watchdog_was_cut_short_stops_itself(vast, monkeypatch):
    whole = create._in_pieces
    monkeypatch.setattr(create, "_in_pieces", lambda script: dict([*whole(script).items()][:20]))
    vast.scenario(badHosts=0)
    vast.create()
    until(vast, lambda: vast.machine()["status"] == "stopped")


def test_its_key_is_in_no_command_line_and_not_in_the_environment_that_runs_inherit(vast):
    vast.scenario(badHosts=0)
    vast.create()
    until(vast, lambda: has_reported(vast))
    shells = processes(vast.cloud.box.env[SANDBOX_MARKER], "bash")
    assert any("CONTAINER_ID" in shell.environ() for shell in shells[:1])
    assert VAST_INSTANCE_KEY_PREFIX not in f"{shells[0].environ()}{shells[0].cmdline()}"


def test_with_a_key_that_may_set_the_label_it_tells_of_a_start_that_nobody_asked_for_and_of_its_own_stop(vast):
    vast.scenario(hosts=[host(1)], badHosts=0, instanceKeySetsLabel=True)
    claim, lane = vast.claim(spot=True, idleMinutes=0.02, watchdogSeconds=1), vast.lane()
    until(vast, lambda: vast.machine()["status"] == "stopped")
    first = lane.describe(claim.machine)
    told = first.started, first.waiting, lane.why_stopped(first), lane.last_words(first).has_work
    assert told == (claim.machine.started, None, None, False)
    vast.behind_our_back("restart")
    until(vast, lambda: lane.describe(claim.machine).started > first.started)
    assert lane.last_words(first).has_work is None


def test_terms_that_were_changed_while_it_was_stopped_hold_whoever_starts_it(vast):
    vast.scenario(hosts=[host(1)], badHosts=0, bootSeconds=60)
    claim, lane = vast.claim(**EXPIRED), vast.lane()
    stopped, extended = power.stop(lane, claim, vast.caller), int(time.time()) + 4
    lane.rewrite_startup_script(
        stopped, claim, WatchdogStart(Terms(expires=extended, grace_seconds=0), "false", 0, 1, 7)
    )
    vast.scenario(hosts=[host(1)], badHosts=0)
    vast.behind_our_back("restart")
    until(vast, lambda: has_reported(vast) and vast.machine()["status"] == "stopped")
    assert time.time() >= extended
