"""`make example`: the main job, on the real PyTorch and transformers and a model from the hub."""

import filecmp
import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.world import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.torch]


# Three machines install PyTorch, and the first of them may have to download it.
@pytest.mark.timeout(1500)
def test_a_fine_tune_runs_the_edit_brings_its_model_home_and_survives_a_preemption(tmp_path):
    done = subprocess.run([sys.executable, ROOT / "scripts" / "example.py", tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    *ranking, report = (tmp_path / "report" / "report.txt").read_text().split("\n", 4)
    assert (ranking[0].partition(":")[0], len(set(ranking))) == ("LR=3e-4,STEPS=40", 4)
    assert report.startswith("Weather report for Lisbon: the sky is")

    started_at, resumed_at = map(int, re.findall(r"from step (\d+)", done.stdout))
    # From the save on the notice or, where a busy computer has made that too slow, from an earlier one.
    assert (started_at, 15 <= resumed_at <= 40) == (0, True)
    unbroken, resumed = (tmp_path / name / "model" for name in ("train/LR=3e-4,STEPS=40", "preempted"))
    losses = json.loads((unbroken / "losses.json").read_text())
    assert (len(losses), losses[-1] < losses[0] / 4) == (40, True)
    for name in ("losses.json", "model.safetensors"):
        assert filecmp.cmp(unbroken / name, resumed / name, shallow=False), name
    assert [it for name in (".venv", "base", "text") for it in tmp_path.glob(f"*/{name}")] == []
    assert not (tmp_path / "report" / "train").exists()
    # They take half a gigabyte, and pytest keeps its last three sessions' folders.
    shutil.rmtree(tmp_path)
