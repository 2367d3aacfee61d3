"""The commands, one promise at a time."""

import subprocess
import sys

import psutil
import pytest

from tests.support.world import CREATES, ON, ROOT


def test_help_does_not_load_pulumi():
    command = [sys.executable, "-X", "importtime", "-m", "gpuladder.cli.main", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    assert "provision" in run.stdout
    assert " typer\n" in run.stderr
    assert "pulumi" not in run.stderr


@pytest.mark.parametrize(
    ("words", "said", "code"),
    [
        (["stop", "pod_156"], "names no machine", 78),
        (["run"], "Say what to run", 78),
        (["run", "python", "train.py"], "Put `--` before the command", 78),
        (["provision", "x", "--gpu", "4009"], "RTX-4090", 78),
        (["provision", "x", "--gpu", "H100", "--gpu-type", "H100"], "not both", 78),
        (["cost", "--since", "yesterday"], "7d", 78),
        (["stop", "156", "--issue", "157"], "Name the machine once", 78),
        (["ssh", "156"], "There is no stack issue-156", 68),
        (["provision", "x", "--nodes", "0"], "`nodes` is '0'", 78),
        (["offers", "--nodes", "256", "--set", "lanes=runpod"], "No lane sells 256 nodes", 78),
        (["keys"], "--push or --verify", 78),
        (["provision", "156", "--gpu-count", "many"], "`gpuCount` is 'many'", 78),
    ],
)
def test_a_mistake_changes_nothing(world, words, said, code):
    world.cli(*words).failed(said, code=code)
    assert not list(world.project.glob("Pulumi.*.yaml"))
    assert world.calls(*CREATES) == []


@pytest.mark.slow
def test_a_stack_file_saved_on_windows_reads_the_same(world):
    world.configure(lanes="RunPod", intent=" Eval-H100 ")
    path = world.project / "Pulumi.issue-156.yaml"
    setup = "  gpuladder:setup: |\n    echo 'crème #1' >made\n    echo $HF_TOKEN >>made\n"
    text = path.read_text().replace("config:\n", f"config:\n{setup}")
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert world.cli("provision", "156", "--json").ok().json()["gpuCount"] == 2
    assert (world.checkout() / "made").read_bytes() == "crème #1\nhf_sandbox_sample_token\n".encode()


def test_a_dry_run_and_the_list_of_intents_make_no_stack(world):
    flags = ["--issue", "156", "--intent", "capture-7b", "--gpu-count", "4", "--dry-run", "--json"]
    rungs = {rung["name"]: rung for rung in world.cli("provision", *flags).ok().json()["rungs"]}
    assert (rungs["ondemand_a100_80"]["price"], rungs["runpod"]["price"]) == (20.28, 17.56)
    rows = [line.split() for line in world.cli("provision", "--list-intents").ok().stdout.splitlines()]
    assert next(row for row in rows if row[0] == "capture-7b")[-1] == "eval"
    assert not list(world.project.glob("Pulumi.*.yaml"))


@pytest.mark.slow
def test_every_flag_of_provision_reaches_the_cloud_and_refused_ones_spoil_no_later_bootstrap(world):
    world.cli("provision", "156-b", "--gpu-type", "H1000").failed("Did you mean 'H100'", code=78)
    flags = ["--gpu-type", "h200", "--gpu-count", "2", "--volume-gb", "321", "--container-disk-gb", "65"]
    flags += ["--name-suffix", "b", "--wait-for-capacity", "--no-bootstrap"]
    world.scenario(runpod={"faults": [{"operation": CREATES[0], "answer": "no_capacity", "times": 1}]})
    assert "45 min left" in world.cli("provision", "--issue", "156", *flags).ok().text
    _refused, create = world.calls(*CREATES)
    sent = create["body"]["variables"]["input"]
    keys = ("name", "gpuTypeId", "gpuCount", "volumeInGb", "containerDiskInGb")
    assert [sent[key] for key in keys] == ["epm-issue-156-b", "NVIDIA H200", 2, 321, 65]
    assert world.steps() == []
    world.cli("health").failed("bootstrap has not finished", code=68)
    world.cli("provision", "156-b", "--gpu-count", "4").failed("would need a new machine", code=78)
    said = world.cli("bootstrap", "epm-issue-156-b", "--json").ok().json()
    assert (said["ready"], said["gpuCount"]) == (True, 2)


@pytest.mark.slow
def test_terminate_runs_the_guard_and_stop_works_with_broken_settings(world):
    world.up(guard='echo "unsaved $HF_TOKEN"; false', **ON["runpod"]).ok()
    world.cli("terminate", "156", "--yes").failed("unsaved [secret]", "untouched", code=71)
    assert world.machine()["status"] == "running"
    world.configure(nonsense=1)
    world.cli("stop", "156").ok()
    world.cli("terminate", "156", "--yes").failed("guard cannot run", code=71)
    assert world.machine()["status"] == "stopped"
    world.cli("terminate", "156", "--yes", "--skip-guard").ok()
    world.assert_nothing_left()


def test_list_shows_orphans_and_burn_with_one_call_a_lane_and_admits_a_silent_lane(world):
    marker = {"GPULADDER_TOKEN": "f" * 32, "GPULADDER_OWNER": "teammate", "GPULADDER_CLAIMED": "1"}
    pods = [
        {"name": "epm-issue-9", "id": "orphan", "env": marker | {"THEIR_KEY": "their-secret"}, "costPerHr": 4},
        {"name": "team-{n}", "copies": 50, "costPerHr": 10},
    ]
    world.scenario(runpod={"pods": pods})
    said = world.cli("list").ok().stdout
    assert "gpuladder reap --delete orphan" in said
    assert "RunPod burn: $4.00 an hour of a $120.00 cap" in said
    assert "Other people's pods: 50, burning $500.00 an hour" in said
    assert sorted(call["lane"] for call in world.calls()) == ["gcp", "runpod"]

    world.scenario(gcp={"faults": [{"operation": "*", "answer": "permission"}]})
    report = world.cli("list", "--json").failed("may be incomplete", code=77)
    assert ([row["machineId"] for row in report.json()["machines"]], list(report.json()["errors"])) == (
        ["orphan"],
        ["gcp:sandbox-project"],
    )
    assert "their-secret" not in world.transcript


def test_doctor_gives_the_fix_for_each_failure_and_rents_nothing(world):
    assert world.cli("doctor", "--json").ok().json()["ok"] is True
    world.scenario(gcp={"quotas": {"GPUS_ALL_REGIONS": 0}})
    world.configure(requiredEnv="ABSENT", ref="featur")
    report = world.cli("doctor", "156", "--json", env={"RUNPOD_API_KEY": "wrong"}).failed().json()
    faults = {check["check"]: check["detail"] for check in report["checks"] if not check["ok"]}
    fixes = {
        "GPU quota": "Quotas page",
        "runpod": "Export a RUNPOD_API_KEY",
        ".env": "ABSENT",
        "repository": "'feature'",
    }
    assert faults.keys() == fixes.keys()
    assert [check for check, fix in fixes.items() if fix not in faults[check]] == []
    assert world.calls(*CREATES) == []


@pytest.mark.slow
def test_init_writes_a_project_and_overwrites_nothing(world):
    folder = world.box.root / "my gpus"
    world.cli("init", str(folder), "--repo", world.box.defaults["repo"]).ok()
    world.run("pulumi", "stack", "init", "issue-1", cwd=folder).ok()
    assert "flexstart_l4" in world.pulumi("preview", stack="issue-1", cwd=folder).ok().text
    written = (folder / "Pulumi.yaml").read_text()
    world.cli("init", str(folder)).ok()
    assert (folder / "Pulumi.yaml").read_text() == written

    (folder / "__main__.py").write_text("print('another program')\n")
    world.cli("init", str(folder)).failed("a folder of its own")
    world.cli("reap", cwd=folder).failed("not gpuladder's")


def test_the_sandbox_command_passes_on_the_status_and_leaves_no_process(world):
    run = world.cli("sandbox", "--", "sh", "-c", "setsid sleep 300 >/dev/null 2>&1 & echo $!; exit 9").failed(code=9)
    pid = int(run.stdout)
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    world.cli("sandbox", "--scenario", "absent.yaml", "--", "true").failed("absent.yaml", code=78)


@pytest.mark.slow
def test_the_live_check_rents_only_after_the_price_and_a_yes(world):
    script = str(ROOT / "scripts" / "live.sh")
    world.run(script, stdin="y\n").failed("$0.71", "Nothing was rented")
    assert world.calls(*CREATES) == []
    assert "GPU 0" in world.run(script, stdin="yes\n").ok().stdout
    world.assert_nothing_left()
