"""State wherever Pulumi keeps it, and computers as they are set up."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support import s3
from tests.support.lifetimes import actions, fresh_clone, stack_file
from tests.support.runs import WRITE
from tests.support.world import CREATES, ON, SECOND

slow = pytest.mark.slow


def engine_version(world):
    return tuple(map(int, re.findall(r"\d+", world.run("pulumi", "version").stdout)[:2]))


def wrap_engine(world, script):
    """Puts a shell script in front of the real CLI, which it knows as $real."""
    path = world.box.bin / "pulumi"
    real = path.resolve()
    path.unlink()
    path.write_text(f"#!/bin/bash\nreal={shlex.quote(str(real))}\n{script}\n")
    path.chmod(0o755)


def is_listed_and_reaped(world):
    (row,) = world.cli("list", "--json").ok().json()["machines"]
    assert (row["machineId"], row["orphan"]) == (world.machine()["id"], False)
    assert [stack["action"] for stack in world.cli("reap", "--json").ok().json()["stacks"]] == ["destroyed"]
    world.assert_nothing_left()


@slow
def test_the_main_job_runs_with_its_state_in_s3_which_list_and_a_dry_reap_read_without_the_engine(world, s3_port):
    world.env |= s3.backend_variables(s3_port)
    world.up(**ON["gcp"]).ok()
    ssh = shlex.split(world.pulumi("stack", "output", "ssh").ok().stdout)
    assert world.run(*ssh, "python train.py").ok().stdout == "training\n"
    assert "opens issue-156" in world.cli("doctor").ok().text
    world.destroy().ok()
    world.assert_nothing_left()

    world.up(ttlDays=SECOND, bootstrap=False, **ON["runpod"]).ok()
    variables, started = world.without_pulumi()
    (row,) = world.cli("list", "--json", env=variables).ok().json()["machines"]
    assert (row["stack"], row["orphan"]) == ("issue-156", False)
    assert actions(world.cli("reap", "--dry-run", "--json", env=variables)) == {"issue-156": "would-destroy"}
    assert not started.exists()
    is_listed_and_reaped(world)
    assert not world.checkpoint().exists()


@slow
def test_a_run_with_no_results_that_another_computer_has_pulled_is_not_started_again(world, s3_port, flags):
    world.env |= s3.backend_variables(s3_port)
    line = f"{flags.count}; {WRITE}"
    world.cli(
        "run", "156", "--set", "lanes=runpod", "--linger", "10m", "--detach", "--", f"{flags.waits_for('go')}; {line}"
    ).ok()
    flags.set("go")
    elsewhere = fresh_clone(world)
    shutil.copy(stack_file(world), elsewhere["cwd"])
    world.cli("wait", "156", **elsewhere).ok()
    outputs = world.pulumi("stack", "output", "--json").ok().json()
    assert (outputs["ready"], outputs["machineId"]) == (True, world.machine()["id"])

    world.vanish(world.machine())
    assert world.cli("wait", "156", "--json").ok().json()["state"] == "succeeded"
    assert flags.starts() == [1]
    world.assert_nothing_left()


@slow
@pytest.mark.parametrize("compression", ["GZIP", "ZSTD"])
def test_a_compressed_state_hides_no_stack(world, compression):
    world.configure("issue-1")
    if compression == "ZSTD" and engine_version(world) < (3, 224):
        # A teammate's newer CLI wrote it. This one cannot read it, which must not pass for there being no such stack.
        world.checkpoint().with_suffix(".json.zst").write_bytes(b"\x28\xb5\x2f\xfd")
        world.cli("list").failed("issue-156: its state cannot be read")
        world.cli("reap").failed("issue-156: its state cannot be read")
        return
    world.env |= {f"PULUMI_{kind}_{compression}": "true" for kind in ("DIY_BACKEND", "SELF_MANAGED_STATE")}
    world.up(ttlDays=SECOND, bootstrap=False, **ON["runpod"]).ok()
    assert not world.checkpoint().exists()
    is_listed_and_reaped(world)


@slow
def test_stacks_that_are_listed_with_their_organization_are_found_extended_and_reaped(world):
    world.up(bootstrap=False, **ON["runpod"]).ok()
    # As Pulumi Cloud treats a stack outside the user's default organization: no bare name finds it.
    folder = world.env["PULUMI_BACKEND_URL"]
    world.env |= {"PULUMI_BACKEND_URL": "https://app.pulumi.invalid/me", "PULUMI_ACCESS_TOKEN": "not-a-real-token"}
    wrap_engine(
        world,
        f"export PULUMI_BACKEND_URL={shlex.quote(folder)}\n"
        """for word; do [[ $word != issue-* ]] || { echo "error: no stack named '$word' found" >&2 && exit 255; }; done
case "$1 $2" in
  "whoami --json") echo '{"url": "https://app.pulumi.invalid/me"}' ;;
  "stack ls") "$real" "$@" | sed 's|"name": "issue-|"name": "lab/issue-|' ;;
  *) exec "$real" "${@/#lab\\//}" ;;
esac""",
    )
    world.cli("ssh", "156", "--", "true").ok()
    world.cli("extend", "156").ok()
    world.cli("terminate", "156", "--yes").ok()
    world.cli("provision", "156", "--ttl-days", str(SECOND), "--no-bootstrap").ok()
    world.a_second_passes()
    is_listed_and_reaped(world)


def test_with_no_login_the_engine_is_never_asked_anything_that_could_sign_up(world):
    wrap_engine(world, f'[[ $1 == version ]] && exec "$real" version\ntouch {world.box.root}/started; exit 1')
    for backend in (None, "https://api.pulumi.invalid"):
        for words in (["provision", "156"], ["list"], ["doctor"]):
            world.cli(*words, env={"PULUMI_BACKEND_URL": backend}).failed("pulumi login")
    assert not (world.box.root / "started").exists()


@slow
def test_the_program_refuses_a_temporary_account_and_takes_a_login_of_the_users_own(world):
    (temporary := world.box.root / "temporary-account").mkdir()
    (temporary / "credentials.json").write_text(json.dumps({"current": "https://api.pulumi.invalid"}))
    world.env["PULUMI_TEST_AGENT_PULUMI_DIR"] = str(temporary)
    world.configure(bootstrap=False, **ON["runpod"])
    # The engine keeps its backend, and the program finds what it would after a sign-up: no login that anyone chose.
    program = world.project / "__main__.py"
    usual = program.read_text()
    program.write_text(f"import os\ndel os.environ['PULUMI_BACKEND_URL']\n{usual}")
    world.up().failed("temporary Pulumi Cloud account")
    saved = {it["type"] for it in world.resources()} - {"pulumi:providers:pulumi-python"}
    assert (world.calls(*CREATES), saved) == ([], {"pulumi:pulumi:Stack"})

    program.write_text(usual)
    world.run("pulumi", "login", world.env.pop("PULUMI_BACKEND_URL")).ok()
    world.cli("provision", "156").ok()


@pytest.mark.parametrize(
    ("argument", "expected"), [("pulumi.dynamic", "0 127.0.0.1,localhost,.*lab"), ("other", "None None")]
)
def test_grpc_is_set_up_at_the_start_of_pulumis_processes_and_of_no_others(argument, expected):
    show = "import os; print(*map(os.environ.get, ['GRPC_ENABLE_FORK_SUPPORT', 'no_grpc_proxy']))"
    run = subprocess.run(
        [sys.executable, "-c", show, argument], env={"no_proxy": "lab"}, capture_output=True, text=True
    )
    assert re.fullmatch(expected, run.stdout.strip())


@pytest.mark.parametrize(("program", "is_loaded"), [("import cli.program", True), ("import pulumi", False)])
def test_our_providers_are_loaded_ahead_in_a_project_of_ours_alone(tmp_path, program, is_loaded):
    (tmp_path / "__main__.py").write_text(program)
    start = "import importlib.util, sys; importlib.util.find_spec('pulumi.dynamic.__main__')"
    command = [sys.executable, "-c", f"{start}; print('providers.lease' in sys.modules)", "pulumi.dynamic"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == f"{is_loaded}\n"


@slow
def test_a_project_below_somebodys_uv_lock_keeps_its_own_environment_even_if_it_is_an_older_one(world):
    (world.box.root / "uv.lock").write_text("not even valid\n")
    (world.box.root / "pyproject.toml").write_text("[project]\nname = 'theirs'\nversion = '1'\n")
    path = world.project / "Pulumi.yaml"
    written = path.read_text()
    assert "toolchain: pip" in written
    assert ("toolchain" in world.cli("list").ok().text, path.read_text()) == (False, written)

    path.write_text(written.replace("    toolchain: pip\n", ""))
    said = world.cli("provision", "156", "--no-bootstrap").ok().text
    assert ("Added `toolchain: pip`" in said, path.read_text()) == (True, written)
    assert not (world.box.root / ".venv").exists()
