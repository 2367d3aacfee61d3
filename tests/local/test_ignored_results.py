"""What is pulled into a checkout's results/ stays out of `git status`, and what the user has there stays in it."""

import hashlib
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuladder.core.reporter import Reporter
from gpuladder.core.run_record import SavedFile
from gpuladder.local.made_folder import keep_out_of_git
from gpuladder.local.results_folder import ResultsFolder


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    subprocess.run(["git", "init", "-q", tmp_path / "code"], check=True)
    (tmp_path / "code" / "results").mkdir()
    return tmp_path / "code" / "results"


def pull(path, run_id="r1"):
    folder = ResultsFolder(path, run_id, Reporter(), one_run_only=True)
    assert folder.place(SavedFile("model", 1, hashlib.sha256(b"1").hexdigest()), 0, [b"1"])
    folder.finish(b"{}", [])


def shown(results):
    status = ["git", "-C", results.parent, "status", "--porcelain", "--untracked-files=all"]
    return {line[3:] for line in subprocess.check_output(status, text=True).splitlines()}


def test_runs_that_are_pulled_or_moved_aside_are_not_shown_beside_a_makes(results):
    (results / "table.csv").touch()
    (results / "train.old").mkdir()
    (results / "train.old" / "notes").touch()
    pull(results / "train")
    keep_out_of_git(results, ["report"])
    pull(results / "train", "r2")
    assert (results / "train.r1" / "model").exists()
    assert shown(results) == {"results/table.csv", "results/train.old/notes"}


@pytest.mark.parametrize("has_own_gitignore", [False, True])
def test_a_make_hides_its_jobs_folders_but_for_those_that_had_the_users_files(results, has_own_gitignore):
    theirs = {"train/notes", "report.old/notes"} | ({".gitignore"} if has_own_gitignore else set())
    for name in theirs:
        (results / name).parent.mkdir(exist_ok=True)
        (results / name).touch()
    for _ in range(2):
        keep_out_of_git(results, ["train", "report"])
        (results / "report").mkdir(exist_ok=True)
        (results / "report" / "figure").touch()
    assert shown(results) == {f"results/{name}" for name in theirs}


def test_a_folder_that_had_the_users_files_is_never_hidden(results):
    (results / "train").mkdir()
    (results / "train" / "notes").touch()
    pull(results / "train")
    assert "results/train/notes" in shown(results)
    pull(results / "train", "r2")
    assert "results/train.r1/notes" in shown(results)


@pytest.mark.parametrize("theirs", ["", "*.pt\n"])
def test_the_users_own_gitignore_is_left_as_it_is(results, theirs):
    (results / ".gitignore").write_text(theirs)
    pull(results / "train")
    assert (results / ".gitignore").read_text() == theirs


def test_the_file_that_an_earlier_command_wrote_is_added_to(results):
    (results / ".gitignore").write_text("# gpuladder keeps this file.\n/.gitignore\n/report/\n")
    pull(results / "train")
    assert shown(results) == set()


def test_a_folder_that_was_named_with_to_is_left_to_the_user(results):
    pull(results.parent / "figures")
    assert "figures/model" in shown(results)
    assert not (results.parent / ".gitignore").exists()


def test_pulls_at_the_same_time_are_all_hidden(results):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(pull, [results / f"tune-{number}" for number in range(6)]))
    assert shown(results) == set()
