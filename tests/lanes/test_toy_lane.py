"""A lane is one package and one line in the registry: this one has both in tests/lanes/toy, and nothing elsewhere."""

import os
import re
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import pytest

from tests.support.world import ROOT, SECOND

pytestmark = pytest.mark.slow

REGISTERED = {"PYTHONPATH": str(Path(__file__).with_name("toy"))}


def test_it_passes_the_contract_suite():
    command = [sys.executable, "-m", "pytest", "tests/lanes/test_contract.py", "-k", "toy or client or names_a_lane"]
    done = subprocess.run([*command, "-v"], cwd=ROOT, env=os.environ | REGISTERED, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    per_lane = Path(__file__).with_name("test_contract.py").read_text().count("@every_lane")
    assert len(re.findall(r"\[toy\] PASSED", done.stdout)) == per_lane


def test_it_goes_through_up_list_doctor_reap_and_destroy(world, toy_site):
    world.env = world.env | REGISTERED
    world.scenario(gcp={"stock": []})
    world.up(gcpZones="us-central1-a", **toy_site.settings).ok()
    outputs, (machine,) = world.outputs(), toy_site.machines()
    assert (outputs["lane"], outputs["machineId"], outputs["ready"]) == ("toy", machine["id"], True)
    assert world.ssh("git rev-parse HEAD").ok().stdout.strip() == world.commit_of("HEAD")

    (row,) = world.cli("list", "--json").ok().json()["machines"]
    assert (row["lane"], row["state"], row["costPerHour"], row["orphan"]) == ("toy", "running", 0.25, False)
    checks = {check["check"]: check["detail"] for check in world.cli("doctor", "156", "--json").ok().json()["checks"]}
    assert (checks["toy"], checks["toy-stock"]) == ("the credentials work; a toy", "1 in stock")
    world.cli("stop", "156").ok()
    assert toy_site.machines()[0]["status"] == "stopped"
    assert world.cli("resume", "156", "--json").ok().json()["ready"] is True
    assert world.cli("reap", "--json").ok().json()["stacks"] == []
    world.destroy().ok()
    assert toy_site.machines() == []

    world.up(lanes="toy", ttlDays=5 * SECOND, bootstrap="false").ok()
    world.until(lambda: time.time() > datetime.fromisoformat(world.outputs()["expiresAt"]).timestamp())
    assert len(toy_site.machines()) == 1
    assert [stack["action"] for stack in world.cli("reap", "--json").ok().json()["stacks"]] == ["destroyed"]
    assert (toy_site.machines(), world.resources()) == ([], [])
    world.assert_nothing_left()
