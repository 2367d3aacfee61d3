"""Each task page of the manual, typed as it stands by a user who has only a checkout and a key."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import s3
from tests.support.manual import PAGES, blocks_of
from tests.support.world import ROOT

slow = pytest.mark.slow

UNPREPARED = ("PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE", "GPULADDER_PROJECT", "GITHUB_TOKEN", "GOOGLE_PROJECT")
UNPREPARED += ("GPULADDER_VERBOSE",)


@pytest.fixture
def code(world):
    (folder := world.box.home / "spirals").mkdir()
    shutil.copy(ROOT / "examples" / "train.py", folder)
    world.repos.sh("git init -q; git add -A; git commit -qm first", folder)
    return folder


def follow(world, code, page, **variables):
    """Runs the page's commands in one shell, and returns what they printed."""
    blocks = [block for block in blocks_of(ROOT / page) if block.is_run]
    for block in (it for it in blocks if it.language == "yaml" and "jobs:" in it.text):
        (code / "gpuladder.yaml").write_text(block.text)
    lines = [line for block in blocks if block.language == "console" for line in re.findall(r"\$ (gpu.*)", block.text)]
    lines += [block.text for block in blocks if block.language == "sh"]
    lines += [f"'{sys.executable}' - <<'END'\n{block.text}END" for block in blocks if block.language == "python"]
    script = "\n".join(["exec 2>&1", *lines])
    said = world.run("bash", "-ec", script, cwd=code, env=dict.fromkeys(UNPREPARED) | variables).ok().text
    world.assert_nothing_left()
    return said


def assert_it_begins_as_shown(world, page, said):
    """A line of three dots stands for any lines."""
    (shown,) = (block.text for block in blocks_of(ROOT / page) if block.language == "console")

    def without_what_varies(text):
        return re.sub(r"\b[0-9a-z]{12,14}\b|[\d.]+ ?s\b|about \$\d+\.\d+", "*", text)

    pieces = without_what_varies(re.sub(r"(?m)^\$ .*\n", "", shown)).split("...\n")
    said = without_what_varies(said.replace(str(world.box.home), "~"))
    assert re.match("(?s:.*)".join(map(re.escape, pieces)), said), said


def test_every_page_that_has_commands_is_followed_here():
    typed = (it for it in PAGES if any(block.is_run and block.language != "yaml" for block in blocks_of(it)))
    followed = re.findall(r'follow\(world, code, "(.*?)"', Path(__file__).read_text())
    assert sorted(str(it.relative_to(ROOT)) for it in typed) == sorted(followed)


@slow
def test_the_readme(world, code):
    assert_it_begins_as_shown(world, "README.md", follow(world, code, "README.md"))


@slow
def test_a_first_run(world, code):
    (code / ".env").write_text("HF_TOKEN=from-the-checkout\n")
    said = follow(world, code, "docs/first-run.md")
    assert_it_begins_as_shown(world, "docs/first-run.md", said)
    assert (code / "results" / "spirals-train" / "out" / "weights.json").exists()
    assert ".env: 1 variable\n" in said
    assert "nothing is checked out" not in said
    assert (world.box.home / ".config" / "gpuladder" / "project").exists()


@slow
def test_running_again(world, code):
    said = follow(world, code, "docs/runs.md")
    assert (said.count("Got 1 x"), said.count(": succeeded")) == (1, 2), said


@slow
def test_a_job_file_and_a_sweep(world, code):
    said = follow(world, code, "docs/make.md")
    assert ("3 of 3 would run" in said, "3 succeeded" in said, "Nothing to do" in said) == (True, True, True), said
    assert "train/LR=0.01/out/weights.json" in (code / "results" / "report" / "sizes.txt").read_text()
    assert len({path.read_text() for path in code.glob("results/rates-[12]/out/weights.json")}) == 2


@slow
def test_inputs(world, code):
    follow(world, code, "docs/inputs.md")
    assert (code / "results" / "double" / "twice").read_text() == "2 data/a.txt\n" * 2


@slow
def test_a_long_run_on_spot(world, code, bucket):
    key = f"AWS_ACCESS_KEY_ID={s3.KEY}\nAWS_SECRET_ACCESS_KEY={s3.SECRET}\nAWS_ENDPOINT_URL={bucket.endpoint}\n"
    (code / ".env").write_text(key)
    project = world.env["GOOGLE_PROJECT"]
    said = follow(world, code, "docs/long-runs.md", GOOGLE_PROJECT=project, GPULADDER_VERBOSE="1")
    assert re.search(r"spot_a100\w+ \S+: claimed", said), said
    assert (code / "results" / "long" / "out" / "weights.json").exists()


@slow
def test_two_nodes(world, code):
    said = follow(world, code, "docs/nodes.md", GOOGLE_PROJECT=world.env["GOOGLE_PROJECT"])
    assert ("[node 0] node 0 of 2\n" in said, said.endswith("\nnode 1 of 2\n")) == (True, True), said


@slow
def test_history(world, code):
    said = follow(world, code, "docs/history.md")
    assert re.search(r"(?m)^\S+ +slower +succeeded +0\.01 .*\n\S+ +tune +succeeded +0\.1 ", said), said


@slow
def test_offers(world, code):
    assert "runpod_l40s_community" in follow(world, code, "docs/offers.md")


@slow
def test_a_machine_to_work_on(world, code):
    follow(world, code, "docs/working.md")
    assert (code / "results" / "dev" / "out" / "weights.json").exists()
    assert (code / "checkpoints" / "state.json").exists()
    assert world.run("git", "show", "rescued:train.py", cwd=code).ok().stdout.endswith("# an idea\n")


@slow
def test_a_team(world, code, s3_port):
    said = follow(world, code, "docs/team.md", **s3.backend_variables(s3_port), PULUMI_CONFIG_PASSPHRASE="the team's")
    assert ("The code is" in said, "epm-shared is gone" in said) == (True, True), said


@slow
def test_python(world, code):
    assert "succeeded 0" in follow(world, code, "docs/python.md")
    assert (code / "weights.json").read_text() == (code / "results" / "first" / "out" / "weights.json").read_text()


@slow
def test_the_first_things_to_try_when_something_is_wrong(world, code):
    world.cli("doctor", cwd=code, env=dict.fromkeys(UNPREPARED)).ok()
    assert "No machines." in follow(world, code, "docs/troubleshooting.md")
