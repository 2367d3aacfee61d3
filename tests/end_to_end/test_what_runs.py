"""What runs is what the user sees, and its secrets stay secret, on the real engine."""

import json
import shutil
import sys

import psutil
import pytest

from tests.support.runs import shared_folder, status
from tests.support.world import CREATES, ON

pytestmark = pytest.mark.slow

TOKEN = "hf_" + "madeUpForThisTest0123456789abcdefgh"


def test_each_run_on_a_kept_machine_gets_what_was_asked_for(world):
    world.configure(**ON["runpod"])
    world.repos.push("echo one >version", "research/lib")
    world.repos.push("git submodule -q add ../lib.git vendor")
    world.repos.push("echo two >version", "research/lib")
    code = world.repos.clone()
    world.repos.sh(
        "git checkout -qb idea; git -C vendor pull -q; git commit -qam newer; git submodule -q deinit vendor; "
        "rm README.md; mkdir vision; echo 'print(\"edited\")' >vision/train.py",
        code,
    )
    here = {"cwd": code / "vision", "env": {"GPULADDER_PROJECT": str(world.project)}}
    line = "git branch --show-current; python train.py | tee said; cat ../vendor/version; test ! -e ../README.md"
    first = world.cli("run", "156", "--keep", "--output", "said", "--", line, **here).ok()
    assert first.stdout.startswith("idea\nedited\ntwo\n")
    assert (code / "vision/results/issue-156/vision/said").read_text() == "edited\n"
    said = status(world)
    assert (said["branch"], said["subfolder"], len(said["tree"])) == ("idea", "vision", 40)

    (code / "vision" / "train.py").write_text("print('again')\n")
    call = "run('python train.py; ls >seen', outputs=['seen']).wait(to='../../to')"
    program = f"import gpuladder; gpuladder.Project.open().stack(156).{call}"
    world.run(sys.executable, "-c", program, **here).ok()
    assert world.cli("logs", "156").ok().stdout == "again\n"
    assert "results" not in (code.parent / "to/vision/seen").read_text()

    pushed = world.repos.push("git stash -qu; git checkout -q main; echo 'print(7)' >train.py")
    asked = world.cli("run", "156", "--ref", "main", "--", "python train.py; test ! -e vision/train.py").ok()
    assert (asked.stdout.split()[0], status(world)["commit"], len(world.calls(*CREATES))) == ("7", pushed, 1)


def test_plain_pulumi_in_a_checkout_with_no_commit_runs_the_disk_and_takes_a_mended_install(world):
    project = world.project
    world.configure(
        **ON["runpod"], **shared_folder(world), repo="", run="python train.py; ls -A; echo $KEY", secrets="KEY"
    )
    world.repos.sh(
        "git init -q; echo 'print(\"mine\")' >train.py; mkdir requirements; touch requirements/{a,b}.txt", project
    )
    world.up(env={"KEY": "only-in-the-shell"}).failed("requirements/a.txt", "--set install=")
    world.repos.sh("rm -r requirements; echo ./absent.whl >requirements.txt", project)
    world.up().failed("The secret KEY has no value")
    assert world.calls(*CREATES) == []
    world.up(env={"KEY": "only-in-the-shell"}).failed("step setup failed")
    (project / "requirements.txt").write_text("")
    assert "no commit yet" in world.up(env={"KEY": "only-in-the-shell"}).ok().text
    log = world.cli("wait", "156").ok().stdout
    assert (log.startswith("mine\n"), "[secret]" in log, "Pulumi" in log) == (True, True, False)
    (project / "train.py").write_text("print('later')\n")
    assert "nothing is started or rented" in world.up().ok().text
    assert len(world.calls(*CREATES)) == 1


def test_dependencies_of_a_remote_ref_between_which_we_cannot_choose_rent_nothing(world):
    world.repos.push("git checkout -qb conda; git rm -q uv.lock; echo 'dependencies: [numpy]' | tee env-{c,g}pu.yml")
    world.cli("provision", "156", "--ref", "conda").failed("env-cpu.yml, env-gpu.yml", "--set install=", code=78)
    world.cli("provision", "156", "--ref", "conda", "--set", "install=env.yml").failed("no such file", code=78)
    world.cli("provision", "156", "--ref", "conda", "--set", "install=env-gpu.yml", "--dry-run").ok()
    assert world.calls(*CREATES) == []


def test_secrets_are_in_clear_nowhere_and_another_client_recovers_the_run_with_them_and_with_its_edits(world, flags):
    world.configure(**ON["runpod"], **shared_folder(world), recoveries=1)
    values = {"HF_TOKEN": TOKEN, "FROM_SHELL": "from the shell's own", "GIVEN": "given-on-the-line"}
    world.cli("run", "156", "--", f"HF_TOKEN={TOKEN} python train.py").failed("--secret HF_TOKEN", code=78)
    code = world.repos.clone()
    (code / "word").write_text("first\n")
    here = {"cwd": code, "env": {"GPULADDER_PROJECT": str(world.project), "FROM_SHELL": values["FROM_SHELL"]}}
    line = (
        f"cat word >>{flags.path('words')}; "
        f"printenv {' '.join(values)} MAX_TOKENS | tee {flags.path('seen')}; {flags.sets('began')}; "
        "[ $GPULADDER_ATTEMPT = 2 ] || sleep 600"
    )
    given = ("--env", f"HF_TOKEN={TOKEN}", "--env", "MAX_TOKENS=5120", "--secret", "FROM_SHELL")
    given += ("--secret", f"GIVEN={values['GIVEN']}")
    world.cli("run", "156", *given, "--detach", "--", line, **here).ok()
    flags.until("began")
    assert "has this run already" in world.cli("run", "156", *given, "--detach", "--", line, **here).ok().text
    (code / "word").write_text("second\n")
    world.cli("run", "156", *given, "--", line, **here).failed("Since it began, the code changed", code=73)
    world.cli("sync", "156", **here).failed("A run is using that code")
    shutil.rmtree(code)
    assert [it for it in psutil.process_iter(["cmdline"]) if TOKEN in " ".join(it.info["cmdline"] or ())] == []
    (flags.folder / "seen").unlink()
    world.vanish(world.machine())
    shutil.copytree(
        world.project, clone := world.box.root / "clone", symlinks=True, ignore=shutil.ignore_patterns("Pulumi.issue*")
    )
    other = {"cwd": clone, "env": {"XDG_STATE_HOME": str(world.box.root / "other")}}
    assert "[secret]\n[secret]\n[secret]\n5120\n" in world.cli("wait", "156", **other).ok().stdout
    assert (flags.folder / "seen").read_text().splitlines() == [*values.values(), "5120"]
    assert status(world)["secrets"] == sorted(values)
    assert (flags.lines("words"), len(world.calls(*CREATES))) == (["first", "first"], 2)
    world.assert_nothing_left()
    files = [path for path in world.box.root.rglob("*") if path.is_file() and not path.is_symlink()]
    for value in values.values():
        assert [path for path in files if value.encode() in path.read_bytes()] == []
        assert value not in world.transcript + json.dumps(world.box.state())
