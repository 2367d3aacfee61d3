"""From the code folder, with nothing prepared, on the real engine."""

import re
import stat
from pathlib import Path

import pytest

from tests.support.runs import WRITE

pytestmark = pytest.mark.slow


def test_a_first_run_needs_a_checkout_and_a_key_and_plain_pulumi_works_on_what_it_made(world):
    code = world.repos.clone()
    world.repos.sh("echo 'print(\"unpushed\")' >train.py; git commit -qam mine; echo 'print(1)' >train.py", code)
    (code / ".env").write_text("HF_TOKEN=from-the-checkout\n")
    unset = (
        "PULUMI_BACKEND_URL",
        "PULUMI_CONFIG_PASSPHRASE",
        "GPULADDER_PROJECT",
        "GITHUB_TOKEN",
        "GOOGLE_PROJECT",
    )
    bare = {"cwd": code, "env": dict.fromkeys(unset)}
    line = f"python train.py; echo ${{#HF_TOKEN}}; {WRITE}"
    run = world.cli("run", "first", "--output", "out", "--", line, **bare).ok()
    assert run.stdout.startswith("1\n17\n")
    assert "on main, with your changes to train.py." in run.text
    assert (code / "results" / "first" / "out" / "a.txt").read_text() == "result\n"
    world.assert_nothing_left()

    project = Path(re.search(r"Made a project in (.+)\. It has", run.text)[1])
    assert project.is_relative_to(world.box.home)
    assert stat.S_IMODE((project / ".passphrase").stat().st_mode) == 0o600
    assert (project / ".passphrase").read_text().strip() not in world.transcript
    plain = {"cwd": project, "env": bare["env"] | {"PULUMI_CONFIG_PASSPHRASE_FILE": str(project / ".passphrase")}}
    assert (
        "nothing is started or rented"
        in world.pulumi("up", "--yes", "--skip-preview", stack="first", **plain).ok().text
    )

    again = world.cli("run", "first", "--ref", "HEAD", "--", "python train.py; ls -d results", **bare).failed(code=2)
    assert again.stdout.startswith("unpushed\n")
    assert "Made a project" not in again.text
    assert world.cli("status", "first", "--json", cwd=world.box.home, env=bare["env"]).ok().json()["state"] == "failed"
    world.assert_nothing_left()
