"""Each task page of the manual, typed as it stands by a user who has only a checkout and a key."""

import re
import shutil
import sys

import pytest

from tests.support import s3
from tests.support.manual import blocks_of
from tests.support.world import ROOT

pytestmark = pytest.mark.slow

UNPREPARED = ("PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE", "GPULADDER_PROJECT", "GITHUB_TOKEN", "GOOGLE_PROJECT")


@pytest.fixture
def code(world):
    (folder := world.box.home / "spirals").mkdir()
    shutil.copy(ROOT / "examples" / "train.py", folder)
    world.repos.sh("git init -q; git add -A; git commit -qm first", folder)
    return folder


def follow(world, code, page, **variables):
    """Runs the page's commands in one shell, and returns what they printed."""
    blocks = [block for block in blocks_of(ROOT / page) if block.is_run]
    lines = [block.text for block in blocks if block.language == "sh"]
    lines += [line for block in blocks if block.language == "console" for line in re.findall(r"\$ (gpu.*)", block.text)]
    lines += [f"'{sys.executable}' - <<'END'\n{block.text}END" for block in blocks if block.language == "python"]
    script = "\n".join(["exec 2>&1", *lines])
    said = world.run("bash", "-ec", script, cwd=code, env=dict.fromkeys(UNPREPARED) | variables).ok().text
    world.assert_nothing_left()
    return said


def test_the_readme_shows_what_its_run_prints(world, code):
    said = follow(world, code, "README.md").replace(str(world.box.home), "~")
    (shown,) = (block.text for block in blocks_of(ROOT / "README.md") if block.language == "console")

    def without_what_varies(text):
        return re.sub(r"\b[0-9a-z]{12,14}\b|[\d.]+ ?s\b|about \$[\d.]+", "*", text)

    pieces = without_what_varies(shown.partition("\n")[2]).split("...\n")
    assert re.fullmatch("(?s:.*)".join(map(re.escape, pieces)), without_what_varies(said)), said


def test_a_first_run(world, code):
    (code / ".env").write_text("HF_TOKEN=from-the-checkout\n")
    said = follow(world, code, "docs/first-run.md")
    assert (code / "results" / "first" / "out" / "weights.json").exists()
    assert ".env: 1 variable\n" in said
    assert "nothing is checked out" not in said
    assert (world.box.home / ".config" / "gpuladder" / "project").exists()


def test_a_long_run_on_spot(world, code, bucket):
    key = f"AWS_ACCESS_KEY_ID={s3.KEY}\nAWS_SECRET_ACCESS_KEY={s3.SECRET}\nAWS_ENDPOINT_URL={bucket.endpoint}\n"
    (code / ".env").write_text(key)
    said = follow(world, code, "docs/long-runs.md", GOOGLE_PROJECT=world.env["GOOGLE_PROJECT"])
    assert re.search(r"spot_a100\w+ \S+: claimed", said), said
    assert (code / "results" / "long" / "out" / "weights.json").exists()


def test_a_sweep(world, code):
    follow(world, code, "docs/sweeps.md")
    assert len({path.read_text() for path in code.glob("results/rates-[12]/out/weights.json")}) == 2


def test_a_job_file(world, code):
    (shown,) = (block.text for block in blocks_of(ROOT / "docs/make.md") if block.language == "yaml")
    (code / "gpuladder.yaml").write_text(shown)
    said = follow(world, code, "docs/make.md")
    assert ("3 of 3 would run" in said, "3 succeeded" in said, "Nothing to do" in said) == (True, True, True), said
    assert "train/LR=0.01/out/weights.json" in (code / "results" / "report" / "sizes.txt").read_text()


def test_a_machine_to_work_on(world, code):
    follow(world, code, "docs/working.md")
    assert (code / "results" / "dev" / "out" / "weights.json").exists()
    assert (code / "checkpoints" / "state.json").exists()


def test_work_on_a_machine(world, code):
    assert " idea\n" in follow(world, code, "docs/kept-work.md")
    assert world.run("git", "show", "rescued:train.py", cwd=code).ok().stdout.endswith("# an idea\n# more\n")


def test_a_team(world, code, s3_port):
    said = follow(world, code, "docs/team.md", **s3.backend_variables(s3_port), PULUMI_CONFIG_PASSPHRASE="the team's")
    assert "epm-shared is gone" in said
    assert ("The code is" in said, "Total since" in said) == (True, True), said


def test_python(world, code):
    assert "succeeded 0" in follow(world, code, "docs/python.md")
    assert (code / "weights.json").read_text() == (code / "results" / "first" / "out" / "weights.json").read_text()


def test_the_first_things_to_try_when_something_is_wrong(world, code):
    world.cli("doctor", cwd=code, env=dict.fromkeys(UNPREPARED)).ok()
    assert "No machines." in follow(world, code, "docs/troubleshooting.md")
