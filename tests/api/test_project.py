"""The Python API, as a user's program calls it."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import gpuladder
from gpuladder import Project
from tests.support.world import ON

STACKS = ("issue-156", "issue-157")


def test_a_project_is_opened_from_any_folder_and_a_mistake_is_an_error_of_ours(tmp_path, own_home, capfd):
    with pytest.raises(gpuladder.SettingsError, match="gpuladder init"):
        Project.open(tmp_path)
    events = []
    Project.init("~/gpus", repo="acme/sample", on_event=events.append)
    project = Project.open("~/gpus")
    assert (project.folder, project.stack(156, "b").name) == (tmp_path.resolve() / "gpus", "issue-156-b")
    assert "Pulumi.yaml" in " ".join(event.line for event in events)
    with pytest.raises(gpuladder.SettingsError):
        project.stack("no such name")
    with pytest.raises(TypeError, match="ttlDays"):
        project.stack(156).provision(ttlDays=1)
    assert "eval" in [row.intent for row in gpuladder.list_intents(project).intents]
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_it_works_in_a_notebooks_loop_and_in_threads_beside_the_users_own_packages_and_leaves_no_trace(world, tmp_path):
    for name in ("cli", "components", "providers"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("MINE = True\n")
    shutil.copy(Path(__file__).with_name("users") / "guest.py", tmp_path)
    for stack in STACKS:
        world.configure(stack, **ON["runpod"])

    own = {"PYTHONPATH": str(tmp_path), "GPULADDER_PROJECT": None}
    run = world.run(sys.executable, "guest.py", str(world.project), "seen.json", cwd=tmp_path, env=own, real=True).ok()
    seen = json.loads((tmp_path / "seen.json").read_text())

    assert run.text == ""
    assert [(machine["ready"], machine["commit"]) for machine in seen["machines"]] == [
        (True, world.commit_of("HEAD"))
    ] * 2
    assert seen["listed"] == [machine["id"] for machine in seen["machines"]]
    assert len(set(seen["listed"])) == 2
    assert (seen["planned"], seen["healthy"], seen["days"], seen["reaped"]) == ("runpod", True, 2, [])
    assert (seen["states"], seen["failure"]) == (["stopped", "stopped", "gone", "gone"], [68, "stopped"])
    assert seen["rungs"] == [[stack, "claimed"] for stack in STACKS]
    steps = ("checkout", "credentials", "preflight", "setup", "tools")
    assert seen["steps"] == [[stack, step] for stack in STACKS for step in steps]
    world.assert_nothing_left()
