"""The checkout is at exactly the commit that was asked for, whole, and no work on the machine is lost."""

import pytest

from gpuladder.core.errors import SettingsError
from gpuladder.local.upload_archive import check_upload
from tests.support.repos import with_lfs

REBASE = "git checkout -q -B feature origin/main; echo rebased >idea.txt"


@pytest.fixture(params=["token", "upload"])
def deliver(request, machine, repos):
    """Brings the sample repository's newest commit to the machine, by either road."""

    def by_upload():
        repos.sh("git submodule -q sync --recursive; git submodule -q update --init --recursive", repos.clone())
        return machine.upload(repos.clone())

    def by_token():
        return machine.check_out("main", request=repos.sh("git rev-parse HEAD", repos.clone()))

    return by_upload if request.param == "upload" else by_token


@pytest.mark.parametrize(
    "address", ["git@127.0.0.1:git/lab/lib.git", "ssh://git@127.0.0.1:2222/git/lab/lib.git", "../../lab/lib.git"]
)
def test_private_submodules_arrive_whatever_their_address_and_depth(machine, repos, deliver, address):
    repos.push("echo deep >deep.py", "lab/deep")
    repos.push("git submodule -q add ../deep.git 'in side'", "lab/lib")
    commit = repos.push(f"git submodule -q add {address} vendor/lib")
    assert deliver().ok().result == commit
    assert machine.sh("cat 'vendor/lib/in side/deep.py'; git status --porcelain") == "deep"


@pytest.mark.slow
def test_a_submodule_follows_a_new_commit_a_new_address_and_a_new_path(machine, repos, deliver):
    repos.push("echo deep >deep.py", "lab/deep")
    repos.push("echo one >lib.py; git submodule -q add ../deep.git deep", "lab/lib")
    repos.push("git submodule -q add ../../lab/lib.git lib")
    deliver().ok()
    loose = machine.sh("cd lib; git commit -q --allow-empty -m mine; git rev-parse HEAD")

    repos.push(f"git pull -q {repos.url('lab/lib')} main; echo two >lib.py", "lab/fork")
    repos.push("git submodule -q set-url lib ../../lab/fork.git; git -C lib pull -q origin main")
    assert "saved-" in deliver().ok().notes
    assert machine.sh("cat lib/lib.py") == "two"
    assert "saved-" in machine.sh(f"git -C lib branch --contains {loose}")

    repos.push("mkdir third; git mv lib third/lib")
    machine.sh("echo draft >>lib/lib.py")
    deliver().failed("has changes")
    assert machine.sh("cat lib/lib.py; git -C lib checkout -q lib.py") == "two\ndraft"
    deliver().ok()
    assert machine.sh("cat third/lib/lib.py third/lib/deep/deep.py; git status --porcelain") == "two\ndeep"
    assert not (machine.checkout / "lib").exists()


def test_ignored_files_in_a_submodule_that_is_dropped_are_kept(machine, repos):
    repos.push("echo '*.ckpt' >.gitignore", "lab/lib")
    repos.push("git submodule -q add ../../lab/lib.git lib")
    machine.check_out("main").ok()
    machine.sh("echo weights >lib/best.ckpt")
    assert "old-submodule" in machine.check_out("v1").ok().notes
    assert machine.sh("cat ../old-submodule-*/lib/best.ckpt; git status --porcelain") == "weights"


def test_a_submodule_that_cannot_be_fetched_fails_by_name_and_one_that_is_only_listed_does_not(machine, repos):
    repos.push(
        "git config -f .gitmodules submodule.lib.path lib; git config -f .gitmodules submodule.lib.url ../no.git"
    )
    machine.check_out("main").ok()
    repos.push(
        'git checkout -qb broken; mkdir lib; git update-index --add --cacheinfo "160000,$(git rev-parse HEAD),lib"'
    )
    machine.check_out("broken").failed("submodule lib (../no.git)")
    assert machine.check_out("main").ok().result == machine.sh("git rev-parse HEAD origin/main | uniq")


def test_a_submodule_on_another_host_is_tried_over_https_once_ssh_has_failed(machine, repos):
    # Neither dials anything: ssh is `false` here, and the sandbox, as the proxy, refuses HTTPS.
    machine.sh("git config --global core.sshCommand false")
    entry = "git config -f .gitmodules submodule.lib"
    gitlink = 'mkdir lib; git update-index --add --cacheinfo "160000,$(git rev-parse HEAD),lib"'
    repos.push(f"{entry}.path lib; {entry}.url git@git.example.invalid:lab/lib.git; {gitlink}")
    machine.check_out().failed("https://git.example.invalid/lab/lib.git", "403")


@pytest.mark.usefixtures("git_lfs")
@pytest.mark.slow
def test_lfs_files_have_their_content_in_submodules_and_after_a_change_too(machine, repos, deliver):
    repos.push(with_lfs("inner.bin", "inner"), "lab/lib")
    weights = with_lfs("'my weights.bin'", "first")
    exclude = "git config -f .lfsconfig lfs.fetchexclude 'my*'"
    repos.push(f"{weights}; {exclude}; git submodule -q add ../../lab/lib.git lib")
    repos.sh("git lfs install --local; git lfs pull", repos.clone() / "lib")
    deliver().ok()
    assert machine.sh("cat 'my weights.bin' lib/inner.bin; git status --porcelain") == "firstinner"
    repos.push("printf second >'my weights.bin'")
    deliver().ok()
    assert machine.sh("cat 'my weights.bin'; git status --porcelain") == "second"


@pytest.mark.usefixtures("git_lfs")
def test_lfs_content_that_nobody_has_is_a_failure_and_never_a_pointer(machine, repos):
    pointer = r"printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%064d\nsize 9\n' 7 >lost.bin"
    repos.push(f"echo '*.bin filter=lfs' >.gitattributes; {pointer}")
    machine.check_out("main").failed("LFS")
    assert not machine.checkout.exists()
    with pytest.raises(SettingsError, match="git lfs fetch"):
        check_upload(str(repos.clone()), None, ".env")


@pytest.mark.parametrize("rewrite", [REBASE, "git checkout -q -B feature v1"], ids=["rebased", "reset"])
def test_a_rewritten_branch_is_followed_and_its_old_commits_stay_reachable(machine, repos, rewrite):
    old = machine.check_out("feature").ok().result
    new = repos.push(rewrite)
    machine.check_out("main").ok()
    assert machine.check_out("feature").ok().result == new == machine.sh("git rev-parse feature")
    assert "saved-" in machine.sh(f"git branch --contains {old}")


def test_a_rewritten_branch_is_followed_by_an_upload_too(machine, repos):
    repos.push("git checkout -q feature")
    machine.upload(repos.clone()).ok()
    new = repos.push(REBASE)
    assert machine.upload(repos.clone()).ok().result == new


def test_a_branch_with_work_of_its_own_is_neither_overwritten_nor_called_the_new_commit(machine, repos):
    machine.check_out("feature").ok()
    mine = machine.sh("echo mine >notes; git add notes; git commit -qm mine; git rev-parse HEAD")
    machine.check_out("main").ok()
    assert machine.check_out("feature").ok().result == mine
    machine.check_out("main").ok()
    repos.push(REBASE)
    machine.check_out("feature").failed("commits of its own")
    assert machine.sh("git rev-parse feature") == mine


def test_an_edit_that_the_rewritten_branch_would_overwrite_stays(machine, repos):
    machine.check_out("feature").ok()
    machine.sh("echo draft >train.py")
    repos.push(REBASE)
    machine.check_out("feature", request="again").failed("train.py")
    assert machine.sh("cat train.py") == "draft"


def test_a_tag_that_moved_upstream_is_followed(machine, repos):
    machine.check_out("main").ok()
    new = repos.push("echo more >more")
    repos.sh("git tag -f v1; git push -qf origin v1", repos.clone())
    assert machine.check_out("v1").ok().result == new


def test_a_folder_that_is_no_repository_arrives_as_it_is_less_its_secrets(machine, repos):
    folder = machine.box.root / "my code"
    files = {"train.py": b"print(1)\r\n", "data/é.csv": b"a", ".gitignore": b"*.log\n", ".gitattributes": b"* text\n"}
    for name, content in (
        files | dict.fromkeys([".env", ".env.prod", ".venv/x", "big.log", "inner/lib.py"], b"x")
    ).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    repos.sh("git init -q; chmod +x lib.py", folder / "inner")
    before = sorted(folder.rglob("*"))
    commit = machine.upload(folder).ok().result
    assert machine.sh("git -c core.quotePath=off ls-files").split("\n") == sorted([*files, "inner/lib.py"])
    assert (machine.checkout / "train.py").read_bytes() == files["train.py"]
    assert machine.sh("test -x inner/lib.py; readlink .env").endswith(".gpuladder/env")
    assert (sorted(folder.rglob("*")), machine.upload(folder).ok().result) == (before, commit)


def test_what_cannot_be_uploaded_is_refused_quickly_and_by_name(machine, repos):
    (folder := machine.box.root / "code").mkdir()
    for ref, reason in ((None, "holds no file"), ("main", "no git repository")):
        with pytest.raises(SettingsError, match=reason):
            check_upload(str(folder), ref, ".env")
    with (folder / "huge").open("wb") as file:
        file.truncate(3 << 30)
    with pytest.raises(SettingsError, match="2 GiB"):
        check_upload(str(folder), None, ".env")
    repos.push("touch a", "lab/lib")
    repos.push("git submodule -q add ../../lab/lib.git lib")
    repos.sh("git submodule -q deinit -f lib", repos.clone())
    with pytest.raises(SettingsError, match="submodule update"):
        check_upload(str(repos.clone()), None, ".env")


def test_the_token_is_offered_to_the_repositorys_present_host_alone(machine):
    machine.give(origin="https://git.example.invalid")
    ask = "printf 'url=%s\\n' {} | GIT_TERMINAL_PROMPT=0 git credential fill 2>/dev/null | grep -c password || true"
    assert [machine.sh(ask.format(url)) for url in ("https://git.example.invalid", machine.box.url)] == ["1", "0"]
