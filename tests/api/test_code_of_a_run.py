"""Which code a run is to get, from real checkouts."""

import pytest

from gpuladder.core.errors import SettingsError
from gpuladder.local.snapshot import git, kept_snapshot

REPO = "https://github.com/lab/model"


def sent(settings):
    top = kept_snapshot(settings.job.snapshot)[0]
    names = git(top.folder, "ls-tree", "-rz", "--name-only", top.tree, variables=top.variables).split("\0")[:-1]
    read = {name: git(top.folder, "show", f"{top.tree}:{name}", variables=top.variables) for name in names}
    return {name: text.strip() for name, text in read.items() if name != ".gitignore"}


@pytest.mark.parametrize(
    ("line", "files", "words"),
    [
        ("true", {"train.py": "1"}, "on main, with no changes."),
        ("echo 2 >train.py; echo 3 >new", {"train.py": "2", "new": "3"}, "your changes to train.py, new."),
        ("rm train.py; mkdir data; touch data/x", {}, "your changes to train.py."),
        ("git checkout -q --detach; echo 2 >train.py", {"train.py": "2"}, "on no branch"),
        ("rm -rf .git; git init -qb idea", {"train.py": "1"}, "no commit yet on idea"),
        ("git update-index --assume-unchanged train.py; echo 2 >train.py", {"train.py": "2"}, "train.py"),
        ("git update-index --skip-worktree train.py; echo 2 >train.py", {"train.py": "2"}, "train.py"),
        (
            "mkdir env; touch env/pyvenv.cfg env/x .env.local; git worktree add -q other",
            {"train.py": "1"},
            "no changes",
        ),
    ],
)
def test_a_run_gets_the_checkout_as_it_is_on_the_disk(desk, line, files, words):
    desk.sh(line)
    assert sent(desk.run()) == files
    assert words in desk.said


@pytest.mark.parametrize(
    ("address", "is_the_same"),
    [
        (f"{REPO}.git", True),
        ("git@github.com:Lab/Model.git", True),
        ("ssh://git@github.com:22/lab/model/", True),
        ("work:lab/model", True),
        ("https://github.com/other-lab/model", False),
        (f"{REPO}-docs", False),
    ],
)
def test_a_checkout_of_repo_is_known_by_any_remote_in_any_spelling(desk, address, is_the_same):
    desk.put_project(desk.project.folder, repo=REPO)
    desk.sh(f"git remote add origin git@github.com:me/fork; git remote add upstream {address}")
    settings = desk.run()
    assert (bool(settings.job.snapshot), "another repository" in desk.said) == (is_the_same, not is_the_same)
    assert (settings.repo_auth, bool(desk.run(sync=True).job.snapshot)) == ("token", True)


def test_only_this_commands_ref_asks_for_a_commit(desk):
    asked = desk.run(ref="v1")
    assert (asked.ref, asked.job.snapshot, "not what is on the disk" in desk.said) == ("v1", "", True)
    after = desk.run()
    assert (after.ref, bool(after.job.snapshot)) == (None, True)
    desk.put_project(desk.project.folder, ref="main")
    assert desk.run().job.snapshot
    assert "`ref: main` is not used" in desk.said


def test_paths_are_relative_to_the_subfolder_which_may_be_new_or_empty_but_not_ignored(desk):
    desk.sh("mkdir -p 'a b/empty' data/old; touch data/old/train.py")
    settings = desk.run("a b/empty", outputs=["out/*.json", "../log"], checkpoints=["./ck"], results="file:///store")
    assert (settings.subfolder, settings.outputs) == ("a b/empty", ("a b/empty/out/*.json", "a b/log"))
    assert settings.checkpoints == ("a b/empty/ck",)
    assert (desk.run().subfolder, desk.run().outputs) == (".", ())
    with pytest.raises(SettingsError, match="git ignores data/old/"):
        desk.run("data/old")
    with pytest.raises(SettingsError, match="below the checkout"):
        desk.run("a b", outputs=["../../out"])


@pytest.mark.parametrize("then", ["true", "git add -A", "git add -A; git commit -qm all"])
@pytest.mark.parametrize("place", [".", "gpu"])
def test_our_own_files_are_not_sent_even_if_git_has_been_given_them(desk, place, then):
    desk.put_project(desk.code / place)
    desk.run()
    ours = f"{place}/.passphrase {place}/state/.pulumi/stacks/a.json sub/results/a/model sub/results/a/.gpuladder/1/log"
    desk.sh(f'for name in {ours}; do mkdir -p "$(dirname $name)"; echo x >$name; done; {then}; echo A=1 >{place}/.env')
    assert sent(desk.run(place)) == {"train.py": "1"}
    assert desk.run(place).subfolder == "."


def test_a_home_that_is_a_repository_of_dotfiles_is_not_sent(desk, monkeypatch):
    monkeypatch.setenv("HOME", str(desk.code))
    assert (desk.run().job.snapshot, desk.run().repo_auth) == ("", "token")


def test_a_checkout_that_git_will_not_read_is_not_taken_for_no_checkout(desk, monkeypatch):
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    with pytest.raises(SettingsError, match=r"safe\.directory"):
        desk.run()


def test_plain_pulumi_takes_the_disk_anew_and_never_an_earlier_snapshot(desk):
    stale = desk.run().job.snapshot
    desk.put_project(desk.project.folder, repoAuth="upload", uploadFrom=str(desk.code), sync=stale)
    desk.sh("echo 2 >train.py")
    assert sent(desk.up()) == sent(desk.up(["ref"], ref="0" * 40)) == {"train.py": "2"}
    assert desk.up(ref="main").job.snapshot == ""
    assert desk.up(repo=REPO, repoAuth="token", sync=stale).job.snapshot == ""
    desk.put_project(desk.code / "gpu")
    assert (sent(desk.up()), desk.up().subfolder) == ({"train.py": "2"}, ".")
    desk.sh("echo 3 >gpu/tune.py")
    assert (desk.up().subfolder, desk.up(outputs="out").outputs) == ("gpu", ("gpu/out",))
