"""Each kind of project is installed by its real tool, from the real package index and conda-forge."""

import json
import platform
import sys

import pytest
import yaml

from tests.remote.scripts.test_setup import project
from tests.support import registries

pytestmark = pytest.mark.slow
SIX = "python -c 'import six; print(six.__version__)'"
VERSION = "python -c 'import sys; print(*sys.version_info[:2])'"


@pytest.fixture
def online(machine, tmp_path):
    """The settings for a machine that reaches the registries."""
    machine.give(registries.variables())
    return {"micromambaUrl": registries.micromamba_releases(tmp_path / "releases")}


def commit_the_lock(machine, line):
    """With the tool that the first install has put there."""
    machine.sh(f"{line}; git add -A; git commit -qm lock")


def edit(machine, name, old, new):
    (machine.checkout / name).write_text((machine.checkout / name).read_text().replace(old, new))


def write_conda_lock(checkout):
    """Of what is installed there, in conda-lock's format 1."""
    records = [json.loads(path.read_text()) for path in checkout.glob(".venv/conda-meta/*.json")]
    (subdir,) = {it["subdir"] for it in records} - {"noarch"}
    common = {"manager": "conda", "platform": subdir, "dependencies": {}, "category": "main", "optional": False}
    packages = [
        common
        | {key: it[key] for key in ("name", "version", "url")}
        | {"hash": {key: it[key] for key in ("md5", "sha256")}}
        for it in records
    ]
    about = {"platforms": [subdir], "sources": ["environment.yml"], "content_hash": {subdir: "0"}}
    about["channels"] = [{"url": "conda-forge", "used_env_vars": []}]
    (checkout / "conda-lock.yml").write_text(yaml.safe_dump({"version": 1, "metadata": about, "package": packages}))


def test_conda_gives_its_python_pip_and_variables_keeps_what_was_added_and_obeys_a_lock(machine, online):
    text = "name: theirs\nprefix: /home/them/env\ndependencies:\n  - python\n  - pip\n"
    text += "  - pip:\n    - -r requirements.txt\nvariables:\n  FROM_CONDA: it's set\n  FROM_BOTH: conda\n"
    project(machine, environment_yml="\ufeff" + text.replace("\n", "\r\n"), requirements_txt="./%s\n")
    machine.give(registries.variables() | {"FROM_BOTH": "the .env"})
    machine.sh("uv venv -q")
    machine.set_up("python -c 'import tiny'", python="3.10", **online).ok()
    assert machine.sh(f"{VERSION}; echo $FROM_CONDA, $FROM_BOTH; git status --porcelain") == "3 10\nit's set, the .env"
    assert machine.sh("pip --version").split(" from ")[1].startswith(machine.sh("echo $CONDA_PREFIX"))

    machine.sh(
        "mkdir -p .venv/etc/conda/activate.d; echo 'echo noise; export RUNS+=1' >.venv/etc/conda/activate.d/a.sh"
    )
    machine.set_up(python="3.10", **online).ok()
    found = machine.environment()
    assert (found.installed_from, found.python[:5], found.packages["tiny"]) == (["environment.yml"], "3.10.", "1.0")
    assert found.conda_packages["python"].startswith(f"{found.python} ")

    assert machine.sh(". ~/.gpuladder/session.sh; echo $RUNS") == "1"

    assert found.direct_packages == ["tiny"]
    pins = {f"conda:{name}": it.replace(" ", "=") for name, it in found.conda_packages.items()}
    machine.sh("rm -r .venv")
    machine.set_up(pins=pins, **online).ok()
    assert machine.environment().conda_packages == found.conda_packages

    write_conda_lock(machine.checkout)
    machine.sh("git add -A; git commit -qm lock; rm -r .venv; echo 'dependencies: [python=3.11]' >environment.yml")
    for _ in range(2):
        machine.set_up(**online).ok()
    assert machine.environment().conda_packages == found.conda_packages

    # Its Python is another than the machine's own, so it serves to show what `python` does without conda.
    machine.sh("mv .venv ~/conda; ln -s ~/conda/bin/python3.10 ~/.local/bin")
    for wanted in (None, "none"):
        machine.sh("rm -rf .venv *.yml")
        machine.set_up(python="3.10", install=wanted).ok()
        assert machine.sh(f"{VERSION}; uv run --no-project {VERSION}") == "3 10\n3 10"
    machine.sh("rm -rf .venv")
    machine.set_up("uv pip install -q six", pins={"python": found.python, "six": "1.15.0"}).ok()
    assert machine.sh(f"{VERSION}; {SIX}") == "3 10\n1.15.0"
    machine.set_up("uv pip install -q six", pins={"six": "0.0.1"}).failed("0.0.1")
    machine.set_up(python="3.7").failed("3.7")


def test_a_micromamba_with_another_hash_is_never_run(machine, online, tmp_path):
    project(machine, environment_yml="dependencies: [python]\n")
    (program,) = (tmp_path / "releases").glob("*/*")
    program.unlink()
    program.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    machine.set_up(**online).failed("`micromambaUrl`", "SHA-256 differs")
    assert [*tmp_path.glob("ran"), *machine.home.glob(".local/bin/micromamba*")] == []


def test_pixi_is_activated_and_obeys_its_lock(machine, online):
    manifest = (
        f"[workspace]\nchannels = ['conda-forge']\nplatforms = ['linux-{platform.machine().removeprefix('x86_')}']\n"
    )
    manifest += "[dependencies]\npython = '3.10.*'\n[activation.env]\nFROM_PIXI = 'set'\n[tasks]\nsay = 'echo said'\n"
    project(machine, pixi_toml=manifest)
    machine.set_up(**online).ok()
    assert machine.sh(f"{VERSION}; echo $FROM_PIXI; git status --porcelain") == "3 10\nset"
    assert machine.sh("pixi run -q say") == "said"
    commit_the_lock(machine, "true")
    machine.set_up(python="3.11", **online).failed("`python` is 3.11", "Python 3.10.")
    machine.set_up(**online).ok()
    assert "/.pixi/envs/default/" in machine.sh("pip --version")
    assert (machine.environment().installed_from, "python" in machine.environment().conda_packages) == (
        ["pixi.lock"],
        True,
    )
    edit(machine, "pixi.toml", "3.10", "3.11")
    machine.set_up(**online).failed("not up-to-date")


@pytest.mark.parametrize(
    ("tool", "name", "text", "stale"),
    [
        (
            "poetry",
            "pyproject.toml",
            "[tool.poetry]\nname = 'no-package'\nversion = '1'\n"
            "[tool.poetry.dependencies]\npython = '^3.9'\nsix = '==1.16.0'\n",
            "changed significantly",
        ),
        (
            "pipenv",
            "Pipfile",
            f"[packages]\nsix = '==1.16.0'\n[requires]\npython_version = '3.{sys.version_info.minor}'\n",
            "out-of-date",
        ),
    ],
    ids=["poetry", "pipenv"],
)
def test_a_lock_is_obeyed_over_requirements_and_one_that_is_out_of_date_fails(machine, online, tool, name, text, stale):
    project(machine, **{name.replace(".", "_"): "\ufeff" + text.replace("\n", "\r\n")})
    if tool == "poetry":
        machine.set_up().failed("byte order mark")
        edit(machine, name, "\ufeff", "")
        machine.sh("git commit -qam plain")
    step = machine.set_up().ok()
    assert ("not the project itself" in step.notes) == (tool == "poetry")
    assert machine.sh(f"{SIX}; git status --porcelain") == "1.16.0"

    commit_the_lock(machine, f"{tool} lock; echo six==1.17.0 >requirements.txt; rm -r .venv")
    assert "and not requirements.txt" in machine.set_up().ok().result
    assert machine.sh(f"{SIX}; {tool} run {SIX}; git status --porcelain") == "1.16.0\n1.16.0"
    edit(machine, name, "==1.16.0", "==1.17.0")
    machine.set_up().failed(stale)

    edit(machine, name, "==1.17.0", ">=1.15")
    machine.sh("git rm -qf *.lock requirements.txt; git commit -qam loose")
    machine.set_up(pins={"six": "1.15.0", "absent": "1.0"}).ok()
    assert machine.sh(SIX) == "1.15.0"


def test_a_bare_setup_py_is_installed_and_a_bare_pip_adds_to_its_environment(machine, online):
    setup = "from setuptools import setup\nsetup(name='mine', py_modules=['train'], install_requires=['six==1.16.0'])\n"
    project(machine, setup_py=setup)
    machine.set_up().ok()
    assert machine.sh(f"cd /; {SIX}; python -c 'import train'") == "1.16.0\ntraining"
    assert machine.environment().packages.items() >= {("six", "1.16.0"), ("mine", "0.0.0")}


def test_a_bare_pip_and_python_dash_m_pip_mean_an_environment_of_uvs_which_has_no_pip(machine, online):
    machine.check_out().ok()
    machine.set_up().ok()
    assert machine.sh(f"! python -c 'import pip' 2>/dev/null; pip3 install -q six==1.16.0; {SIX}") == "1.16.0"
    machine.set_up("python -m pip install six==1.17.0").ok()
    assert machine.sh("echo .venv/lib/*/site-packages/six-*").endswith("six-1.17.0.dist-info")
