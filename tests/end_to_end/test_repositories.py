"""Repositories as researchers keep them, from `up` to their own code running over SSH."""

import pytest
import requests

from sandbox import credentials
from tests.support.repos import with_lfs, write_package
from tests.support.world import ON

pytestmark = pytest.mark.slow
RUN = "python -c 'import private' && cat weights.bin lib/deep/deep.py && git status --porcelain"


def research_project(repos):
    """Nested private submodules by SSH and relative addresses, LFS, and requirements with a private git dependency."""
    write_package(repos.clone("lab/private"), "private")
    repos.push("true", "lab/private")
    repos.push("echo deep >deep.py", "lab/deep")
    repos.push("git submodule -q add ../deep.git deep", "lab/lib")
    return repos.push(
        f"git rm -q uv.lock pyproject.toml; {with_lfs('weights.bin', 'weights')}\n"
        "echo 'dependencies: []' >environment.yml\n"
        "echo 'private @ git+ssh://git@127.0.0.1/git/lab/private.git' >requirements.txt\n"
        "git submodule -q add git@127.0.0.1:git/lab/lib.git lib"
    )


@pytest.mark.usefixtures("git_lfs")
def test_an_ordinary_repository_runs_and_still_does_after_a_restart_and_a_rebase(world):
    commit = research_project(world.repos)
    world.configure(**ON["runpod"])
    assert "Installing requirements.txt with uv, and not environment.yml" in world.cli("provision", "156").ok().text
    assert (world.outputs()["commit"], world.ssh(RUN).ok().stdout) == (commit, "weightsdeep\n")

    world.behind_our_back(world.machine(), "restart")
    world.cli("provision", "156", "--ref", "v1").ok()
    rewritten = world.repos.push("git commit -q --amend -m reworded; printf heavier >weights.bin")
    world.cli("provision", "156", "--ref", "main").ok()
    assert (world.outputs()["commit"], world.ssh(RUN).ok().stdout) == (rewritten, "heavierdeep\n")


@pytest.mark.usefixtures("git_lfs")
def test_an_upload_brings_a_commit_that_no_server_has_with_submodules_and_lfs_content_and_no_credential(world):
    research_project(world.repos)
    local = world.repos.clone().rename(world.box.root / "my checkout")
    world.repos.sh("git submodule -q update --init --recursive; git checkout -qb idea", local)
    world.repos.sh("git commit -q --allow-empty -m unpushed; git checkout -q main", local)
    commit = world.run("git", "rev-parse", "idea", cwd=local).stdout.strip()
    with (world.project / ".env").open("a") as file:
        file.write(f"GH_TOKEN={credentials.GITHUB_TOKEN}\n")
    before = len(world.calls())
    world.up(repoAuth="upload", uploadFrom=local, ref="idea", setup="true", **ON["runpod"]).ok()
    assert world.outputs()["commit"] == commit
    shown = "cat weights.bin lib/deep/deep.py; git branch --show-current; git status --porcelain; git fsck"
    assert world.ssh(shown).ok().stdout == "weightsdeep\nidea\n"
    assert world.ssh(f"grep -rq {credentials.GITHUB_TOKEN} ~").code == 1
    assert [call for call in world.calls()[before:] if call["lane"] == "github"] == []


def test_a_folder_that_is_no_repository_is_uploaded_and_installed(world):
    (folder := world.box.root / "my code").mkdir()
    write_package(folder, "mine")
    world.up(repoAuth="upload", uploadFrom=folder, **ON["gcp"]).ok()
    world.ssh("cd / && python -c 'import mine'").ok()
    assert not (folder / ".git").exists()


@pytest.mark.usefixtures("git_lfs")
def test_a_deploy_key_pushes_and_outlives_its_token_and_a_restart_and_github_being_shut_leaks_no_machine(world):
    """On an enterprise server, with LFS. test_ladder.py has a deploy key on github.com."""
    world.repos.push("echo open >lib.py", "lab/lib")
    world.repos.publish("lab/lib")
    world.repos.push(f"{with_lfs('weights.bin', 'weights')}; git submodule -q add ../../lab/lib.git lib")
    world.scenario(git={"enterprise": True})
    world.env.pop("GITHUB_API_URL")
    world.up(repoAuth="deploy-key", **ON["runpod"]).ok()
    assert world.ssh("cat weights.bin lib/lib.py").ok().stdout == "weightsopen\n"
    world.ssh("git commit -q --allow-empty -m mine && git push -q").ok()
    assert world.commit_of("main") != world.outputs()["commit"]
    assert world.ssh(f"grep -rq {credentials.GITHUB_TOKEN} ~").code == 1

    requests.delete(f"{world.box.url}/github-tokens/{credentials.GITHUB_TOKEN}", timeout=30).raise_for_status()
    world.ssh("git fetch").failed()
    assert "Deleting a token also deletes" in world.up().ok().text
    world.env["GITHUB_TOKEN"] = credentials.ROTATED_GITHUB_TOKEN
    assert "Registering it again" in world.pulumi("up", "--yes").ok().text
    world.ssh("git fetch").ok()
    assert world.steps().count("checkout") == 1

    (first,) = world.box.state()["deployKeys"]
    world.behind_our_back(world.machine(), "restart")
    world.scenario(git={"enterprise": True}, runpod={"staleReads": 0})
    world.cli("resume", "156").ok()
    (second,) = world.box.state()["deployKeys"]
    assert second != first
    world.ssh("git fetch").ok()

    world.destroy(env={"GITHUB_TOKEN": None}).failed("github", "GITHUB_TOKEN")
    assert world.machines() == []
    world.destroy().ok()
    world.assert_nothing_left()


def test_the_env_wins_over_our_defaults_and_the_images_whose_own_variables_reach_every_session(world):
    image = {
        "PATH": "/opt/cuda/bin:$PATH",
        "CUDA_HOME": "/opt/cuda",
        "HF_HOME": "/image/hf",
        "UV_CACHE_DIR": "/image/uv",
    }
    world.scenario(runpod={"imageEnv": image, "imageEntrypoint": ["start.sh"]})
    precious = world.box.root / "precious"
    precious.write_text("mine")
    hostile = "".join(f"{name}={precious}\n" for name in ("RESULT", "GIT_DIR", "TMPDIR", "guard", "GPULADDER_CHECKOUT"))
    (world.project / ".env").write_text(f"HF_HOME=/my/hf\n{hostile}")
    world.up(guard="false", **ON["runpod"]).ok()
    # Once the steps' own shells have a .env to read.
    world.cli("bootstrap", "156").ok()
    world.cli("health", "156").ok()

    line = 'echo "<$HF_HOME $CUDA_HOME ${UV_CACHE_DIR#$GPULADDER_WORKSPACE} $(command -v python) $PATH>"'
    for shell in ("eval", "bash -ic", "bash -lic"):
        hf, cuda, cache, python, path = world.ssh(f"{shell} '{line}'").ok().stdout.partition("<")[2].split()[:5]
        assert (hf, cuda, cache) == ("/my/hf", "/opt/cuda", "/.cache/uv")
        assert python.endswith("/sample/.venv/bin/python")
        assert "/opt/cuda/bin" in path.split(":")
    world.cli("terminate", "156", "--yes").failed(code=71)
    assert precious.read_text() == "mine"
