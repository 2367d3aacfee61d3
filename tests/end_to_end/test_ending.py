"""`stop`, `terminate` and `reap` need the state's token and the cloud's key, and nothing else."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from gpuladder.core.expiry import rfc3339
from tests.support import s3
from tests.support.lifetimes import actions, stack_file
from tests.support.world import ON, SECOND

pytestmark = pytest.mark.slow
CONFLICT = "<<<<<<< HEAD\n  ttlDays: 1\n=======\n  ttlDays: 2\n>>>>>>> theirs\n"
FORGOTTEN = {"PULUMI_CONFIG_PASSPHRASE": "forgotten"}
NO_PASSPHRASE = {"PULUMI_CONFIG_PASSPHRASE": None}


def append(path, text):
    path.write_text(path.read_text() + text)


def leave_lock(world, host, age):
    dead = subprocess.Popen(["true"])
    dead.wait()
    folder = world.box.root / "state" / ".pulumi" / "locks" / "organization" / "gpuladder" / "issue-156"
    folder.mkdir(parents=True, exist_ok=True)
    held = {"pid": dead.pid, "username": "ada", "hostname": host, "timestamp": rfc3339(time.time() - age)}
    (folder / "left.json").write_text(json.dumps(held) if host else "")


def break_stack_files(world):
    for path in world.project.glob("Pulumi.issue-*.yaml"):
        append(path, CONFLICT)


def break_project_and_lock(world):
    append(world.project / "Pulumi.yaml", CONFLICT)
    leave_lock(world, "", 0)


def break_env_and_folders(world):
    append(world.project / ".env", "A='never closed\n")
    return dict.fromkeys(("XDG_STATE_HOME", "XDG_CACHE_HOME"), "/dev/null/folder")


def seal_the_owner(world):
    for stack in ("issue-1", "issue-156"):
        world.pulumi("config", "set", "--secret", "owner", "Ada", stack=stack).ok()
    return FORGOTTEN


# What goes wrong, as a function that may return variables; and whether the state can still be cleared.
TROUBLES = {
    "a conflict in the stack's file": (break_stack_files, True),
    "a conflict in the project's, and a lock that was cut short": (break_project_and_lock, True),
    "a value that Pulumi refuses": (lambda world: append(world.project / "Pulumi.yaml", "  hours: 0.5\n"), True),
    "a bad .env, and folders that cannot be written": (break_env_and_folders, True),
    "no passphrase": (lambda _: NO_PASSPHRASE, False),
    "encrypted settings and a forgotten passphrase": (seal_the_owner, False),
    "a Pulumi home that cannot be written": (lambda _: {"PULUMI_HOME": "/dev/null/folder"}, False),
    "an old lock of another computer": (lambda world: leave_lock(world, "elsewhere", 7200), False),
}


# One of each kind: of the settings, the passphrase, and this computer's folders.
KINDS = (
    "a conflict in the stack's file",
    "encrypted settings and a forgotten passphrase",
    "a Pulumi home that cannot be written",
)


@pytest.mark.parametrize("trouble", KINDS)
def test_stop_reap_and_terminate_end_the_billing_in_spite_of(world, trouble):
    settings = {"bootstrap": False, "owner": "Ada"} | ON["runpod"]
    world.up("issue-1", ttlDays=SECOND, **settings).ok()
    world.up(**settings).ok()
    cause, clears = TROUBLES[trouble]
    env = cause(world)

    world.cli("stop", "156", env=env).ok()
    assert {m["name"]: m["status"] for m in world.machines()} == {"epm-issue-1": "running", "epm-issue-156": "stopped"}
    assert actions(world.cli("reap", "--json", env=env)) == {"issue-1": "destroyed"}
    said = world.cli("terminate", "156", "--yes", env=env).ok().text
    world.assert_nothing_left()
    assert "Traceback" not in world.transcript
    assert not clears or (world.resources(), "was ended through its cloud" in said) == ([], False)


@pytest.mark.parametrize("trouble", [it for it in TROUBLES if it not in KINDS])
def test_an_expired_machine_is_stopped_found_and_ended_in_spite_of(world, trouble):
    world.up(ttlDays=SECOND, bootstrap=False, owner="Ada", **ON["runpod"]).ok()
    cause, clears = TROUBLES[trouble]
    env = cause(world)

    world.cli("stop", "156", env=env).ok()
    assert world.machine()["status"] == "stopped"
    assert actions(world.cli("reap", "--json", "--dry-run", env=env)) == {"issue-156": "would-destroy"}
    said = world.cli("terminate", "156", "--yes", env=env).ok().text
    world.assert_nothing_left()
    assert "Traceback" not in world.transcript
    assert not clears or (world.resources(), "was ended through its cloud" in said) == ([], False)


@pytest.mark.parametrize("lane", ["gcp", "slurm"])
def test_without_the_passphrase_a_guard_cannot_run_and_skipping_it_leaves_nothing(request, world, lane):
    settings = request.getfixturevalue("on_cluster") if lane == "slurm" else {"repoAuth": "deploy-key"}
    world.up(lanes=lane, guard="true", **settings | {"ttlDays": SECOND}).ok()
    world.cli("terminate", "156", "--yes", env=FORGOTTEN).failed("passphrase", "--skip-guard", code=71)
    world.cli("reap", env=FORGOTTEN).failed("guarded", "--skip-guard", code=71)
    world.cli("terminate", "156", "--yes", "--skip-guard", env=FORGOTTEN).ok()
    world.assert_nothing_left()
    assert lane != "slurm" or request.getfixturevalue("cluster").queue() == []
    world.cli("terminate", "156", "--yes").ok()
    assert world.resources() == []


def test_a_state_in_a_bucket_is_reaped_with_no_passphrase_and_broken_settings(world, s3_port):
    world.env |= s3.backend_variables(s3_port)
    world.up(ttlDays=SECOND, bootstrap=False, **ON["runpod"]).ok()
    append(world.project / "Pulumi.yaml", CONFLICT)
    world.cli("stop", "156", env=NO_PASSPHRASE).ok()
    assert actions(world.cli("reap", "--json", env=NO_PASSPHRASE)) == {"issue-156": "destroyed"}
    world.assert_nothing_left()


def test_a_lost_stack_or_a_young_lock_of_another_computer_fails_the_reaper_and_the_lock_gives_way_to_a_flag(world):
    world.up(ttlDays=SECOND, bootstrap=False, **ON["runpod"]).ok()
    aside = world.checkpoint().rename(world.box.root / "aside")
    world.cli("reap").failed("is yours", "reap --delete", code=68)
    world.cli("reap", env={"LOGNAME": "teammate"}).ok()
    aside.rename(world.checkpoint())

    leave_lock(world, "elsewhere", 60)
    assert actions(world.cli("reap", "--json").failed(code=73)) == {"issue-156": "locked"}
    world.cli("terminate", "156", "--yes").failed("--ignore-lock", code=73)
    world.cli("terminate", "156", "--yes", "--ignore-lock").ok()
    world.assert_nothing_left()


def test_a_disk_that_fills_in_mid_up_leaves_a_usable_stack_and_a_full_one_ends_billing(world, shrink, tmp_path):
    small_disk = shrink(tmp_path, 4)
    for name in ("state", "own", "tmp"):
        (small_disk / name).mkdir()
    world.project = shutil.copytree(world.project, small_disk / "project", symlinks=True)
    world.env |= {"PULUMI_BACKEND_URL": f"file://{small_disk}/state", "XDG_STATE_HOME": str(small_disk / "own")}
    world.env["TMPDIR"] = str(small_disk / "tmp")
    filler, once = small_disk / "filler", world.box.root / "filled"
    fill = f"cat /dev/zero >>{filler} || true"
    world.configure(setup=f"[ -e {once} ] || {{ touch {once}; {fill}; }}", **ON["runpod"])
    world.cli("provision", "156").failed("o space left", code=1)
    machine, settings = world.machine()["id"], stack_file(world).read_text()

    world.run("sh", "-c", fill)
    world.cli("extend", "156").failed("o space left")
    assert stack_file(world).read_text() == settings
    filler.unlink()
    assert world.cli("provision", "156", "--json").ok().json()["machineId"] == machine

    world.run("sh", "-c", fill)
    world.cli("stop", "156").ok()
    assert world.machine()["status"] == "stopped"
    world.cli("terminate", "156", "--yes").ok()
    world.assert_nothing_left()
    filler.unlink()
    world.destroy().ok()


def test_a_client_that_comes_second_to_make_a_stack_is_told_of_the_first_ones_lock(world):
    world.configure(**ON["runpod"])
    leave_lock(world, "elsewhere", 1)
    program = """
from gpuladder.config.instructions import Instructions
from gpuladder.core.locks import StackLockedError
from gpuladder.engine.operations import PulumiRunner
from gpuladder.engine.project_setup import find_project
from gpuladder.local.caller import caller_here
runner = PulumiRunner(find_project(), "issue-156", caller_here(), create=True)
try:
    runner.up(Instructions())
except StackLockedError as error:
    print(error)
"""
    assert "is locked by" in world.run(sys.executable, "-c", program).ok().stdout


def test_a_killed_engines_lock_and_empty_attributes_hinder_neither_stop_nor_terminate(world):
    """test_expiry.py has the reaper, after a real kill."""
    world.up(bootstrap=False, **ON["runpod"]).ok()
    leave_lock(world, os.uname().nodename, 0)
    world.cli("stop", "156").ok()
    assert world.machine()["status"] == "stopped"

    leave_lock(world, os.uname().nodename, 0)
    world.checkpoint().with_suffix(".json.attrs").write_text("")
    world.pulumi("stack", "export").failed("failed to load checkpoint: EOF")
    assert "was ended through its cloud" not in world.cli("terminate", "156", "--yes").ok().text
    world.assert_nothing_left()
    assert world.resources() == []
    assert "Traceback" not in world.transcript
