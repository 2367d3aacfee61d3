"""The state holds a machine's expiry and guard, whatever the files here say."""

import shlex
from contextlib import contextmanager

import pytest

from tests.support.lifetimes import actions, expires, overdue, remove_from_state, stack_file, turns_pass
from tests.support.world import ON, SECOND

pytestmark = pytest.mark.slow
DAY = 86400


@contextmanager
def overtaking_the_reaper(world):
    """Holds a reaper just before its `pulumi destroy`. Once it goes on, it must keep the machine."""
    slow, held, go = (world.box.root / name for name in ("slow", "held", "go"))
    slow.mkdir()
    wait = f"touch {shlex.quote(str(held))}; until [ -e {shlex.quote(str(go))} ]; do sleep 0.1; done"
    real = shlex.quote(str(world.box.bin / "pulumi"))
    (slow / "pulumi").write_text(f'#!/bin/sh\ncase " $* " in *" destroy "*) {wait} ;; esac\nexec {real} "$@"\n')
    (slow / "pulumi").chmod(0o755)
    reaper = world.start("gpuladder", "reap", "--json", env={"PATH": f"{slow}:{world.env['PATH']}"})
    world.until(held.exists)
    yield
    go.touch()
    assert actions(world.finish(reaper).ok()) == {"issue-156": "kept"}


def test_an_extension_and_a_guard_outlive_a_reaper_under_way_a_stale_file_and_the_removal_of_the_deadline(world):
    world.up(ttlDays=SECOND, repoAuth="deploy-key", **ON["runpod"]).ok()
    committed = stack_file(world).read_text()
    with overtaking_the_reaper(world):
        world.configure(guard="false")
        world.cli("extend", "156", "--days", "2").ok()
    extended = expires(world)
    world.cli("health", "156").ok()
    world.ssh("git fetch").ok()

    # tests/people/test_rules.py has `stop`, `resume`, `extend` and `bootstrap`.
    stack_file(world).write_text(committed)
    assert "warning" not in world.cli("keys", "--push", "156").ok().text
    assert expires(world) == extended
    stack_file(world).write_text(committed)
    world.cli("terminate", "156", "--yes").failed(code=71)
    world.up().failed("going by the `ttlDays`")
    world.configure(ttlDays=0.5)
    previewed = world.pulumi("preview").ok().text

    stack_file(world).write_text(committed)
    remove_from_state(world, "Deadline")
    assert actions(world.cli("reap", "--json").ok()) == {}
    world.cli("terminate", "156", "--yes").failed(code=71)

    # Only `provision` and `up` take weaker terms from the file, and they say so.
    world.configure(ttlDays=0.5)
    for said in (previewed, world.cli("provision", "156").ok().text):
        assert "shortens the life of epm-issue-156" in said
        assert "drops the guard of epm-issue-156" in said
    assert expires(world) == int(world.machine()["marker"]["GPULADDER_CLAIMED"]) + DAY / 2


@pytest.mark.parametrize("lane", ON)
def test_an_extension_and_a_guard_given_to_a_stopped_machine_hold_when_the_console_starts_it(world, lane):
    world.up(ttlDays=SECOND, **ON[lane]).ok()
    world.ssh("touch work").ok()
    world.cli("stop", "156").ok()
    # By the terms on its disk, it would be ended as soon as it starts.
    overdue(world)
    world.configure(graceMinutes=0, guard="false")
    world.cli("extend", "156").ok()
    assert world.machine()["status"] == "stopped"

    world.behind_our_back(world.machine(), "restart")
    world.until(lambda: world.machine()["sshSince"])
    assert world.cli("ssh", "156", "--", "ls work; echo $HF_TOKEN").ok().stdout == "work\nhf_sandbox_sample_token\n"
    turns_pass(world)
    assert world.machine()["status"] == "running"

    # Terms that reach its disk later win over those of the start-up script.
    world.up(ttlDays=2).ok()
    overdue(world, expiry=1)
    world.until(lambda: world.machine()["status"] == "stopped")


def test_health_vouches_only_for_an_env_that_is_there_and_extend_needs_none_and_runs_no_step(world):
    env = (world.project / ".env").rename(world.project / "aside")
    world.up(**ON["runpod"]).ok()
    assert "it was given no .env" in world.cli("health").ok().stdout
    env.rename(world.project / ".env")
    world.cli("health").failed("has no .env", code=68)
    world.cli("bootstrap", "156").ok()
    assert "disk, .env and watchdog" in world.cli("health").ok().stdout
    world.ssh("mv .env aside").ok()
    world.cli("health").failed("has no .env", code=68)
    world.ssh("mv aside .env").ok()

    before, steps = expires(world), world.steps()
    (world.project / ".env").write_text("HF_TOKEN='never closed\n")
    world.up().failed(".env")
    assert world.cli("extend", "156", "--json").ok().json()["ready"] is True
    assert (expires(world), world.steps()) == (before + DAY, steps)
    assert world.ssh("echo $HF_TOKEN").ok().stdout == "hf_sandbox_sample_token\n"

    world.behind_our_back(world.machine(), "restart")
    assert world.cli("extend", "156", "--json").ok().json()["ready"] is False
    assert expires(world) == before + 2 * DAY


def test_a_wrong_clock_here_neither_shortens_a_life_nor_reaps_early_nor_late(world):
    def local_clock_is(days_ahead):
        world.scenario(runpod={"clockAheadSeconds": -days_ahead * DAY})

    local_clock_is(-5)
    world.up(ttlDays=1, bootstrap=False, **ON["runpod"]).ok()
    (row,) = world.cli("list", "--json").ok().json()["machines"]
    assert row["secondsLeft"] == pytest.approx(DAY, abs=300)
    local_clock_is(-7)
    assert actions(world.cli("reap", "--json").ok()) == {"issue-156": "destroyed"}

    local_clock_is(5)
    world.up(graceMinutes=1440).ok()
    assert actions(world.cli("reap", "--json").ok()) == {}
    assert world.machine()["status"] == "running"


def test_refresh_turns_ready_false_for_a_vm_that_has_stopped_and_one_that_cannot_start_is_kept_for_its_work(world):
    world.up(**ON["gcp"]).ok()
    before, count = world.outputs(), len(world.resources())
    world.cli("ssh-config", "--install").ok()
    assert world.cli("refresh", "156", "--json").ok().json()["ready"] is True
    world.behind_our_back(world.machine(), "stop")
    assert world.cli("refresh", "156", "--json").ok().json()["state"] == "stopped"
    assert world.outputs() == before | {"ready": False, "ssh": "", "host": "", "port": 0}
    assert len(world.resources()) == count
    (row,) = world.cli("list", "--json").ok().json()["machines"]
    assert (row["lane"], row["state"], 0 < row["costPerHour"] < 0.1) == ("gcp", "stopped", True)
    assert world.cli("resume", "156", "--json").ok().json()["ready"] is True
    world.run("ssh", "epm-issue-156", "uv run true").ok()

    world.behind_our_back(world.machine(), "stop")
    world.scenario(gcp={"stock": []})
    world.cli("terminate", "156", "--yes").failed("could not be saved", "--skip-guard", code=71)
    world.destroy(env={"GPULADDER_SKIP_GUARD": "false"}).failed("could not be saved", "a month")
    world.destroy(env={"GPULADDER_SKIP_GUARD": "true"}).ok()
    world.assert_nothing_left()
