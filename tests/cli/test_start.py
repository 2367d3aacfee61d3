"""What the command answers before it has loaded Typer or the API."""

import subprocess
import sys

import pytest

from gpuladder.cli.completion import choices

RUN = """import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from gpuladder.cli.start import main
main()"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in ("Pulumi.yaml", "Pulumi.issue-156.yaml", "Pulumi.tokenise.yaml", "Pulumi.$(id).yaml"):
        (tmp_path / name).touch()
    monkeypatch.setenv("GPULADDER_PROJECT", str(tmp_path))


@pytest.mark.parametrize(
    ("words", "variables", "said"),
    [
        (["--version"], {}, "gpuladder 0."),
        (["run", "--help"], {}, "Usage: gpuladder run"),
        (
            [],
            {"_GPULADDER_COMPLETE": "complete_bash", "COMP_WORDS": "gpuladder ssh to", "COMP_CWORD": "2"},
            "tokenise\n",
        ),
        (
            [],
            {"_GPULADDER_COMPLETE": "complete_zsh", "_TYPER_COMPLETE_ARGS": "gpuladder te"},
            "_arguments '*: :(terminate)'",
        ),
        ([], {"_GPULADDER_COMPLETE": "complete_fish", "_TYPER_COMPLETE_ARGS": "gpuladder run --sy"}, "--sync\n"),
    ],
)
def test_help_version_and_completion_load_no_heavy_library(project, monkeypatch, words, variables, said):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    done = subprocess.run([sys.executable, "-c", RUN, *words], capture_output=True, text=True, check=True)
    assert done.stdout.startswith(said)
    assert not {"typer", "pydantic", "pulumi", "yaml", "requests"} & set(done.stderr.split())


@pytest.mark.parametrize(
    ("before", "offered"),
    [
        ("ssh", ["156", "issue-156", "tokenise"]),
        ("run --gpu H100", ["156", "issue-156", "tokenise"]),
        ("volume", ["create", "list", "delete"]),
        ("run --gpu", []),
        ("ssh 156", []),
        ("run --", []),
        ("reap", []),
    ],
)
def test_a_stacks_name_is_offered_only_where_one_can_stand(project, before, offered):
    assert choices(before.split(), False) == offered
