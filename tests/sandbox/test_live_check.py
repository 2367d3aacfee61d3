"""scripts/live.sh ends by deleting its stack's machine, so it must know that the stack is new."""

import os
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "live.sh"


@pytest.mark.parametrize(
    ("listing", "words"),
    [
        ("exit 255", "could not list the stacks"),
        ("""echo '[{"name": "issue-1-live"},' && yes '{"name": "other"},' | head -n 20000""", "exists already"),
    ],
    ids=["the backend does not answer", "it is one of many"],
)
def test_it_touches_no_machine_unless_the_stack_is_known_to_be_new(tmp_path, listing, words):
    for name, body in {"pulumi": listing, "gpuladder": 'echo "gpuladder $*"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}{os.pathsep}{os.defpath}"}
    done = subprocess.run([SCRIPT], input="yes\n", env=env, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout[:200]) == (1, "")
    assert words in done.stderr
