"""What the command answers before it has loaded Typer or the API."""

import shlex
import subprocess
import sys

import pytest
import typer.main

from gpuladder.cli.completion import choices
from gpuladder.cli.main import app
from gpuladder.cli.reference import help_texts
from gpuladder.local.projects import link_to_run_names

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


def test_runs_are_offered_by_name_and_by_id(project, tmp_path):
    store = tmp_path / "store"
    for folder in ("names/p/spirals-train", "names/p/$(id)", "runs/20270102-041411-40ec65"):
        (store / folder).mkdir(parents=True)
    (link := link_to_run_names(tmp_path)).parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(store / "names/p")
    names = ["156", "issue-156", "spirals-train", "tokenise"]
    assert choices(["logs"], False) == choices(["diff", "a"], False) == [*names, "20270102-041411-40ec65"]
    assert (choices(["history"], False), choices(["diff", "a", "b"], False)) == (names, [])
    assert "spirals-train" not in choices(["ssh"], False)


@pytest.mark.parametrize(
    ("text", "before", "offered"),
    [
        ("jobs:\n  prepare: {run: a}\n  train_it: {run: b}\n", "make", ["prepare", "train_it"]),
        ("\ufeffjobs:\r\n  'on': {run: a}\r\n  no: {run: b}\r\n", "make --force on", ["no"]),
        ("jobs: {a: {}, $(id): {}}", "make", ["a"]),
        ("jobs: {a: {}}", "make -f absent.yaml", []),
        ("jobs: [", "make", []),
        ("run: a task of SkyPilot's", "make", []),
    ],
)
def test_make_is_offered_the_jobs_of_the_file(tmp_path, monkeypatch, text, before, offered):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gpuladder.yaml").write_text(text, "utf-8")
    assert choices(before.split(), False) == offered


def test_every_command_is_in_a_group_of_the_help_and_has_an_example_that_it_takes():
    group, texts = typer.main.get_command(app), help_texts()
    shown = [name for name, it in group.commands.items() if not it.hidden]
    assert (sorted(choices([], False)), choices([], False)[:2]) == (sorted(shown), ["run", "make"])
    for name in (it for it in texts if it.partition(" ")[0] in shown):
        words, command = shlex.split(texts[name].rpartition("Example: gpuladder ")[2]), group
        assert words[: len(name.split())] == name.split()
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert command.make_context(name, words).args == []
