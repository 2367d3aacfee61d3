"""`rerun`, `diff` and `pull --code`, on the real engine."""

import shutil

import pytest

from tests.support.desk import LINGER, Desk
from tests.support.making import did, write
from tests.support.repos import write_wheel
from tests.support.runs import shared_folder
from tests.support.world import ON

pytestmark = pytest.mark.slow
SCRIPT = """import json, os, subprocess, tiny
commit = subprocess.check_output(["git", "log", "--format=%H"], text=True).split()[0]
seen = ["edited", tiny.VERSION, open("data/rows").read(), os.environ["LR"], os.environ["LAB_TOKEN"][-1], commit]
os.makedirs("out", exist_ok=True)
open("out/seen", "w").write(" ".join(seen))
json.dump({"loss": float(os.environ["LR"])}, open("metrics.json", "w"))
"""


def test_another_computer_with_no_checkout_repeats_a_run_with_its_code_data_and_versions(world):
    desk = Desk(world, **ON["runpod"], **shared_folder(world))
    (index := world.box.root / "index").mkdir()
    write_wheel(index, "tiny", "1.0")
    (desk.code / "lab" / "data").mkdir(parents=True)
    (desk.code / "lab" / "data" / "rows").write_text("old")
    (desk.code / "lab" / "train.py").write_text(SCRIPT.replace("edited", "committed"))
    (desk.code / "requirements.txt").write_text(f"--no-index\n--find-links {index}\ntiny\n")
    commit = world.repos.sh(
        "git rm -qf --ignore-unmatch pyproject.toml uv.lock; echo data >>.gitignore; "
        "git add -A; git commit -qm unpushed; git rev-parse HEAD",
        desk.code,
    ).strip()
    (desk.code / "lab" / "train.py").write_text(SCRIPT)
    flags = ("--env", "LR=0.1", "--secret", "LAB_TOKEN", "--input", "data", "--output", "out", "--json")
    token = {"LAB_TOKEN": "the-secret-token-1"}
    first = world.cli("run", "tune", *flags, "--", "python train.py", cwd=desk.code / "lab", env=token).ok().json()
    assert (desk.code / "lab/results/tune/lab/out/seen").read_text() == f"edited 1.0 old 0.1 1 {commit}"

    write_wheel(index, "tiny", "2.0")
    shutil.rmtree(desk.code)
    shutil.rmtree(world.repos.bare("research/sample"))
    shutil.rmtree(world.box.root / "state" / ".pulumi" / "gpuladder-runs" / "runs")
    (desk.code).mkdir()
    other = {f"XDG_{it}_HOME": str(world.box.root / "other" / it) for it in ("STATE", "CACHE")}
    desk.cli("rerun", first["runId"], env=other).failed("The secret LAB_TOKEN has no value", code=78)
    assert world.machines() == []
    other["LAB_TOKEN"] = "the-secret-token-2"
    again = desk.cli("rerun", first["runId"], *LINGER, env=other).ok()
    assert desk.result("tune/lab/out/seen") == f"edited 1.0 old 0.1 2 {commit}"
    assert "Not pinned: the values of the secrets" in again.text
    assert "turned out otherwise" not in again.text

    # On the machine that lingers.
    desk.cli("rerun", "tune", "--name", "newer", "--env", "LR=0.2", "--set", "pins=", *LINGER, env=other).ok()
    assert desk.result("newer/lab/out/seen") == f"edited 2.0 old 0.2 2 {commit}"
    diff = desk.cli("diff", first["runId"], "newer", "--json", env=other).ok().json()
    assert (diff["patch"], diff["job"], diff["inputs"]) == ("", [], [])
    assert [list(it.values()) for key in ("variables", "packages", "metrics") for it in diff[key]] == [
        ["LR", "0.1", "0.2"],
        ["tiny", "1.0", "2.0"],
        ["loss", 0.1, 0.2],
    ]
    desk.cli("rerun", first["runId"], "--name", "wide", "--each", "LR=3,4", env=other).ok()
    assert [desk.result(f"wide-{it}/lab/out/seen") for it in "12"] == [f"edited 1.0 old {it} 2 {commit}" for it in "34"]
    desk.cli("rerun", "wide", env=other).failed("such as wide-1", "`gpuladder history wide`")
    desk.cli("pull", first["runId"], "--code", "--to", "source", env=other).ok()
    assert (desk.code / "source" / "lab" / "train.py").read_text() == SCRIPT
    assert len(world.calls("createPod", "podFindAndDeployOnDemand")) == 2
    stored = [it.read_bytes() for it in (world.box.root / "shared results").rglob("*") if it.is_file()]
    assert not any(b"the-secret-token" in it for it in stored)


def test_a_job_of_a_make_is_repeated_with_its_upstream_outputs_and_a_changed_input_is_refused(world):
    desk = Desk(world, **ON["runpod"], linger="10m")
    jobs = """jobs:
  prepare: {run: "mkdir made; cat raw >made/a", code: [README.md], inputs: {raw: raw}, outputs: [made]}
  train_it: {needs: [prepare], code: [train.sh], run: sh train.sh, outputs: [out]}
"""
    write(desk, jobs, train="cat made/a >out; ls >>out")
    (desk.code / "raw").write_text("first\n")
    desk.cli("make").ok()
    made, earlier = desk.result("train_it/out"), desk.cli("show", "train_it", "--json").ok().json()["runId"]
    (desk.code / "raw").write_text("second\n")
    (desk.code / "train.sh").write_text("exit 1")
    desk.cli("rerun", "train_it", "--to", "again").ok()
    assert (desk.code / "again" / "out").read_text() == made
    assert (
        "The same in both: code, job, variables, inputs, packages" in desk.cli("diff", earlier, "train_it").ok().stdout
    )
    desk.cli("rerun", "prepare").failed("'raw'", "has changed", "--input raw=SOURCE", code=78)
    given = desk.cli("rerun", "prepare", "--input", "raw").ok()
    assert ("does not have the recorded content" in given.text, desk.result("prepare/made/a")) == (True, "second\n")
    (desk.code / "raw").write_text("first\n")
    assert did(desk.cli("make", "prepare", "--json").ok()) == {"prepare": ("reuse", "succeeded")}
    assert desk.result("prepare/made/a") == "first\n"

    # The machine has had this commit with no history, and then gets a later one.
    world.repos.sh("git commit -q --allow-empty -m later", desk.code)
    counted = desk.run("count", "git rev-list --count HEAD").ok()
    assert world.repos.sh("git rev-list --count HEAD", desk.code).strip() in counted.stdout.split()
