"""Machines that the last release's own code rented, with its watchdog and supervisor on them, under today's code."""

from pathlib import Path

import pytest

from tests.support.release import LAST_RELEASE, init_project, unpack_release
from tests.support.runs import WRITE, pulled, status
from tests.support.world import CREATES, ON

pytestmark = pytest.mark.slow


def test_the_releases_run_is_followed_pulled_and_released_and_its_machine_is_destroyed(world, flags, tmp_path):
    release = unpack_release(LAST_RELEASE, tmp_path)
    init_project(world, release)
    world.configure(**ON["runpod"])
    world.configure("dev", **ON["gcp"])
    line = f"{flags.count}; echo before; {flags.waits_for('go')}; {WRITE}; echo scratch >notes; echo after"
    world.run("gpuladder", "run", "156", "--output", "out", "--detach", "--", line, env=release).ok()
    world.run("gpuladder", "provision", "dev", env=release).ok()
    (pod,) = (machine for machine in world.machines() if machine["lane"] == "runpod")
    supervisor = "gpuladder/remote/supervisor/supervise.py"
    assert is_on(pod, (tmp_path / supervisor).read_bytes()), "it was not the release that started the run"

    assert status(world)["state"] == "running"
    waiting = world.start("gpuladder", "wait", "156")
    assert waiting.stdout.readline() == "before\n"
    flags.set("go")
    assert waiting.stdout.read() == "after\n"
    world.finish(waiting).ok()
    assert (pulled(world), flags.starts()) == ({"out/a.txt": "result\n"}, [1])
    assert (status(world)["state"], status(world)["saved"]) == ("succeeded", True)
    assert (world.machine()["name"], len(world.calls(*CREATES))) == ("epm-dev", 2)

    world.destroy(stack="dev").ok()
    world.assert_nothing_left()
    costs = world.cli("cost", "--json").ok().json()["rows"]
    assert {row["key"] for row in costs if row["dollars"] > 0} == {"epm-issue-156", "epm-dev"}

    world.repos.push("echo later >later.txt")
    world.cli("pull", "156", "--code", "--to", "code").ok()
    assert [(world.project / "code" / it).exists() for it in ("README.md", "later.txt")] == [True, False]
    commit = status(world)["commit"]
    assert "did not record" in world.cli("rerun", "156", "--to", "again").ok().text
    assert ((world.project / "again/out/a.txt").read_text(), status(world)["commit"]) == ("result\n", commit)


def is_on(machine, content):
    return any(path.read_bytes() == content for path in Path(machine["workspace"]).rglob("supervise.py"))
