"""After Ctrl-C, the command tells what goes on of the make that it was following, wherever it was typed."""

import pytest

import gpuladder
from gpuladder.cli import failures
from gpuladder.cli.main import app
from gpuladder.core.make_report import JobStatus
from gpuladder.engine.project import ProjectFolder
from gpuladder.local.make_journal import Journal

OVER, LIVE = "20260301-100000-aaaaaa", "20260301-110000-bbbbbb"


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """This folder's make is over, and the one beside it has a job running."""
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("PULUMI_BACKEND_URL", "file://./state")
    monkeypatch.setenv("GPULADDER_PROJECT", str(tmp_path))
    (tmp_path / "Pulumi.yaml").write_text("name: gpuladder\n")
    project = gpuladder.Project(ProjectFolder(tmp_path, "gpuladder"))
    monkeypatch.setattr(gpuladder.Project, "open", lambda **_: project)
    for created, (make_id, folder) in enumerate({OVER: tmp_path / "here", LIVE: tmp_path / "other"}.items()):
        folder.mkdir()
        journal = Journal(project._context().stores.project_id, make_id)
        journal.begin({"created": created, "file": str(folder / "gpuladder.yaml"), "jobs": {}, "sweeps": []})
    row = JobStatus(name="train", action="run", reason="", state="running")
    journal.add("job", "train", {"row": row.model_dump(mode="json", by_alias=True)})
    journal.keep_plan(b"")

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    for owner, method in ((gpuladder.Project, "make"), (gpuladder.Make, "wait"), (gpuladder.Make, "cancel")):
        monkeypatch.setattr(owner, method, interrupt)
    monkeypatch.chdir(tmp_path / "here")
    return tmp_path


def said_after(words, capsys):
    with pytest.raises(SystemExit, match="130"):
        failures.run(app, words)
    return capsys.readouterr().err


@pytest.mark.parametrize("words", [["wait", LIVE], ["cancel", LIVE], ["make", "-f", "../other/gpuladder.yaml"]])
def test_another_folders_make_is_not_taken_for_this_folders(folders, capsys, words):
    said = said_after(words, capsys)
    assert "Under way, also with this computer off: train." in said
    assert f"`gpuladder cancel {LIVE}`" in said


def test_this_folders_make_needs_no_id(folders, capsys, monkeypatch):
    assert "Nothing of this make goes on" in said_after(["make"], capsys)
    monkeypatch.chdir(folders / "other")
    said = said_after(["make"], capsys)
    assert "Under way" in said
    assert LIVE not in said
