"""A machine that lingers takes the next run, on the real engine."""

import json
import sys

import pytest

from gpuladder.config.envfile import as_dotenv
from tests.support import registries
from tests.support.desk import LINGER, Desk
from tests.support.inputs import write
from tests.support.lifetimes import actions, fresh_clone
from tests.support.runs import WRITE, processes, pulled, status, use
from tests.support.web import Web
from tests.support.world import CREATES, ON

pytestmark = pytest.mark.slow


def test_the_next_run_takes_the_machine_with_no_pulumi_and_gets_nothing_of_the_last(world, flags):
    desk = Desk(world, **ON["runpod"], setup=f"cat requirements.txt >>{flags.path('installs')}; mkdir -p .venv")
    (desk.code / "requirements.txt").write_text("one\n")
    leaves = f"{WRITE}; echo edited >train.py; (setsid sleep 86003 &); echo first"
    first = desk.run("a", leaves, *LINGER, "--json", "--env", "LR=1", "--secret", "KEY=a-long-secret").ok().json()
    assert (first["lingers"], desk.result("a/out/a.txt")) == (True, "result\n")
    assert "gpuladder:" not in (world.project / "Pulumi.a.yaml").read_text()

    desk.pulumi_calls()
    (desk.code / "note").write_text("new\n")
    looks = 'cat note >seen; echo "${LR-}${KEY-}"; ls; git status -s; ! grep -rqs a-long-secre[t] ~/.gpuladder ..'
    second = desk.run("b", looks).ok()
    assert second.stdout.split("\n")[0] == ""
    assert {"out", "M"}.isdisjoint(second.stdout.split("epm-b")[0].split())
    assert (desk.result("b/seen"), processes(world.env["SANDBOX_MARKER"], "86003")) == ("new\n", [])
    assert flags.lines("installs") == ["one"]

    (desk.code / "requirements.txt").write_text("two\n")
    desk.run("a", "mkdir out; echo again >out/a.txt; echo third").ok()
    assert (flags.lines("installs"), desk.result("a/out/a.txt")) == (["one", "two"], "again\n")
    assert desk.cli("logs", first["runId"]).ok().stdout == "first\n"
    assert status(world, first["runId"])["state"] == "succeeded"
    desk.cli("pull", first["runId"], "--to", "results/old").ok()
    assert desk.result("old/out/a.txt") == "result\n"
    assert (desk.pulumi_calls(), len(world.calls(*CREATES))) == ([], 1)
    assert {run["stack"] for run in desk.cli("status", "--json").ok().json()["runs"]} == {"a", "b"}

    desk.run("c", "true", "--set", "setup=echo typo; false").failed("typo", "takes the next run", code=70)
    assert (
        "Started the run"
        in desk.run("c", "cat note", "--ref", "main", "--set", "setup=true").failed("No such file", code=1).text
    )
    assert len(world.calls(*CREATES)) == 1
    desk.cli("terminate", "a", "--yes").ok()
    world.assert_nothing_left()


def test_queued_runs_go_on_with_the_laptop_closed_and_the_machine_then_ends_itself(world, bucket, flags):
    desk = Desk(world, **ON["runpod"], **use(world, bucket))
    held = desk.start("a", f"{flags.waits_for('go')}; echo a >>{flags.path('order')}", "--linger", "2s")
    queued = [desk.start(name, f"echo {name} >>{flags.path('order')}; {WRITE}", "--linger", "2s") for name in "bcd"]
    assert [status(world, it)["state"] for it in (held, *queued)] == ["running", "queued", "queued", "queued"]
    assert desk.cli("cancel", "c", "--json").ok().json()["state"] == "cancelled"
    desk.cli("terminate", "a", "--yes").failed("is live on it", code=71)
    flags.set("go")
    world.until(lambda: not world.machines())
    assert (flags.lines("order"), len(world.calls(*CREATES))) == (["a", "b", "d"], 1)
    assert len(bucket.keys("content/*")) == 3, "the same output, edits and source each lie there once"

    elsewhere = fresh_clone(world)
    assert actions(world.cli("reap", "--json", **elsewhere).ok()) == {"a": "released"}
    world.cli("pull", queued[2]).ok()
    assert pulled(world, "d") == {"out/a.txt": "result\n"}
    world.assert_nothing_left()


def test_a_run_that_does_not_fit_or_comes_too_late_is_rented_for(world, flags):
    desk = Desk(world, **ON["runpod"])
    desk.run("a", "true", *LINGER, "--gpu", "L4").ok()
    assert "not what the job asks for" in desk.run("b", "true", "--gpu", "H100").ok().text
    assert (world.machine()["name"], len(world.calls(*CREATES))) == ("epm-a", 2)

    # The machine begins to end after it has said that it would take the run.
    closes = f"""
import pathlib, gpuladder
from gpuladder.remote.remote_run import RemoteRun
submit = RemoteRun.submit
def late(*arguments, **options):
    pathlib.Path({world.machine()["workspace"]!r}, ".gpuladder", "closing").touch()
    return submit(*arguments, **options)
RemoteRun.submit = late
job = gpuladder.Job(name="c", run={f"{flags.count}; {WRITE}"!r}, gpu="L4", settings={{"recoveries": "0"}})
ended = gpuladder.Project.open().submit(job).wait()
print(ended.state, ended.machine_stack)
"""
    assert world.run(sys.executable, "-c", closes, cwd=desk.code).ok().stdout == "succeeded c\n"
    assert (flags.starts(), desk.result("c/out/a.txt"), len(world.calls(*CREATES))) == ([1], "result\n", 3)


def test_a_guest_whose_machine_goes_is_recovered_with_the_checkpoint_that_its_client_has_carried(world, flags):
    desk = Desk(world, **ON["runpod"], checkpointMinutes=0.005)
    desk.run("a", "true", *LINGER).ok()
    (desk.code / "note").write_text("as submitted\n")
    first = "mkdir ck; echo halfway >ck/state; sleep 900"
    line = f"{flags.count}; if [ $GPULADDER_ATTEMPT = 1 ]; then {first}; fi; mkdir out; cat ck/state note >out/a"
    line += '; [ "$KEY" ]'
    words = ("run", "b", "--checkpoint", "ck", "--output", "out", "--secret", "KEY=a-long-secret", "--", line)
    client = world.start("gpuladder", *words, cwd=desk.code)
    world.until(lambda: any((world.box.root / "state").glob(".pulumi/gpuladder-runs/runs/*/checkpoints/*.json")))
    (desk.code / "note").write_text("edited since\n")
    world.vanish(world.machine())
    world.finish(client).ok()
    assert (flags.starts(), desk.result("b/out/a")) == ([1, 2], "halfway\nas submitted\n")
    stored = [path for path in (world.box.root / "state").rglob("*") if path.is_file()]
    assert [path for path in stored if b"a-long-secret" in path.read_bytes()] == []
    world.assert_nothing_left()


def test_a_kept_machine_takes_its_own_names_runs_and_reruns_and_stays_what_its_flags_made_it(world):
    desk = Desk(world, **ON["runpod"], setup="echo then >~/made")
    first = desk.run("dev", "echo 1 >kept; cat ~/made", "--keep", "--gpu", "L4", "--ttl", "3h", "--json").ok().json()
    expires = world.outputs("dev")["expiresAt"]
    desk.pulumi_calls()
    (desk.code / "note").write_text("new\n")
    assert desk.run("dev", "cat kept note").ok().stdout.startswith("1\nnew\n")
    assert desk.pulumi_calls() == []
    world.up("dev").ok()
    desk.cli("provision", "dev").ok()
    assert (world.outputs("dev")["expiresAt"], world.outputs("dev")["gpuType"]) == (expires, "L4")

    # A rerun has its recorded setup and versions, for that run alone.
    world.configure_team(setup="echo now ${UV_CONSTRAINT-unpinned} >~/made")
    assert desk.cli("rerun", first["runId"]).ok().stdout == "then\n"
    assert desk.run("dev", "cat ~/made").ok().stdout == "now unpinned\n"

    desk.cli("ssh", "dev", "--", "echo mine >note").ok()
    (desk.code / "note").write_text("newer\n")
    desk.run("dev", "true").failed("changes of its own: note", code=71)
    world.destroy(stack="dev").ok()
    world.assert_nothing_left()


@pytest.mark.parametrize("lane", ["gcp", "slurm", "hosts"])
def test_every_lane_runs_an_edit_in_its_subfolder_with_its_secret_and_inputs_and_lingers(request, world, lane):
    fixture = {"slurm": "on_cluster", "hosts": "on_lab"}.get(lane)
    desk = Desk(world, lanes=lane, **(request.getfixturevalue(fixture) | {"intent": "lora-7b"} if fixture else {}))
    (folder := desk.code / "vision").mkdir()
    (folder / "word").write_text("edited\n")
    data = write(world.box.root / "data", {"a": "local\n"})
    with Web() as web:
        web.files = {"/b": b"fetched\n", "/a.txt": b"result\n"}
        inputs = ("--input", str(data), "--input", f"~/b={web.url}/b")
        first = ("run", "a", *LINGER, *inputs, "--secret", "KEY", "--", "(cat word data/a ~/b; echo ${#KEY}) >said")
        world.cli(*first, cwd=folder, env={"KEY": "four"}).ok()
        assert (folder / "results/a/vision/said").read_text() == "edited\nlocal\nfetched\n4\n"
        desk.pulumi_calls()
        said = desk.run("b", "mkdir out; cp a.txt out", "--input", f"{web.url}/a.txt", "--json").ok().json()
    assert (said["machineStack"], desk.result("b/out/a.txt"), desk.pulumi_calls()) == ("a", "result\n", [])
    desk.cli("terminate", "a", "--yes").ok()
    world.assert_nothing_left()


def test_a_conda_project_is_installed_once_is_on_record_and_is_installed_anew_after_a_run_has_changed_it(
    world, flags, tmp_path
):
    url, setup = registries.micromamba_releases(tmp_path), f"echo $CONDA_PREFIX >>{flags.path('installs')}"
    desk = Desk(world, **ON["runpod"], micromambaUrl=url, setup=setup)
    (world.project / ".env").write_text(as_dotenv(registries.variables()))
    (desk.code / "environment.yml").write_text("channels: [conda-forge]\ndependencies: [python, pip]\n")
    program = """
import gpuladder
environment = dict(python="3.10", install="environment.yml", apt=["bash"])
job = gpuladder.Job(name="a", run="python -V >version", linger="10m", **environment)
gpuladder.Project.open().submit(job).wait()
"""
    world.run(sys.executable, "-c", program, cwd=desk.code).ok()
    (path,) = desk.code.glob("results/a/.gpuladder/*/manifest.json")
    found = json.loads(path.read_text())["environment"]
    assert (f"Python {found['python']}\n", found["python"][:5]) == (desk.result("a/version"), "3.10.")
    assert (found["installedFrom"], list(found["aptPackages"]), found["driver"]) == (
        ["environment.yml"],
        ["bash"],
        "580.65.06",
    )
    assert {"pip"} <= found["packages"].keys() & found["condaPackages"].keys()
    assert [it.name for it in desk.code.glob("results/a/[!.]*")] == ["version"]

    same = ("--set", "python=3.10", "--set", "install=environment.yml", "--set", "apt=bash")
    desk.pulumi_calls()
    second = desk.run("b", "pip install -q six==1.16.0; python -c 'import six'", *same, "--json").ok().json()
    assert (len(flags.lines("installs")), desk.pulumi_calls()) == (1, [])
    desk.run("c", "pip show six", *same).failed("not found: six", code=1)
    assert len(flags.lines("installs")) == 2
    said = desk.run("d", "echo ${CONDA_PREFIX-none}", "--set", "setup=:").ok()
    assert ("Installing uv.lock with uv, and not environment.yml" in said.text, said.stdout.split()[0]) == (
        True,
        "none",
    )

    desk.cli("terminate", "a", "--yes").ok()
    world.assert_nothing_left()
    desk.cli("pull", second["runId"], "--to", "results/again").ok()
    (path,) = desk.code.glob("results/again/.gpuladder/*/manifest.json")
    assert json.loads(path.read_text())["environment"] == found, "as its command found it, though it wrote no file"
