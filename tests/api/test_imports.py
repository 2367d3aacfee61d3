"""Importing the package is cheap, and touches no name that a user's own code may have."""

import subprocess
import sys
from importlib.resources import files

import pydantic
import pytest

import gpuladder
from gpuladder.core.errors import REPORTED

HEAVY = {"pulumi", "grpc", "requests", "google", "paramiko", "typer", "rich"}
USERS_OWN = {"cli", "components", "ladder", "providers", "sandbox"}


def loaded_by(code):
    done = subprocess.run([sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"], capture_output=True)
    assert done.returncode == 0, done.stderr
    return {name.partition(".")[0] for name in done.stdout.decode().split()}


def test_the_package_loads_neither_pulumi_nor_a_cloud_client():
    already = loaded_by("")
    assert (loaded_by("import gpuladder") - already) & (HEAVY | {"pydantic"}) == set()
    assert (loaded_by("from gpuladder import *") - already) & (HEAVY | USERS_OWN) == set()


def test_no_operation_imports_a_package_that_the_user_may_have_too():
    paths = [path for part in ("api", "runs", "machines") for path in files(f"gpuladder.{part}").iterdir()]
    modules = [f"{path.parent.name}.{path.stem}" for path in paths if path.suffix == ".py"]
    code = "".join(f"import gpuladder.{module}\n" for module in modules if module != "api.sandbox")
    assert loaded_by(code) & (USERS_OWN | {"pulumi", "paramiko"}) == {"pulumi"}


def test_every_result_and_event_is_frozen_and_every_error_is_exported():
    exported = [getattr(gpuladder, name) for name in gpuladder.__all__]
    models = [kind for kind in exported if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)]
    assert len(models) > 25
    assert [model for model in models if not model.model_config.get("frozen")] == []
    assert set(REPORTED) <= set(exported)
    assert files("gpuladder").joinpath("py.typed").is_file()
    with pytest.raises(AttributeError):
        gpuladder.Walk  # noqa: B018


def test_every_command_has_its_call():
    import typer.main

    from gpuladder.cli.main import app

    calls = {*dir(gpuladder.Project), *dir(gpuladder.Stack), *dir(gpuladder.Run), *gpuladder.__all__}
    renamed = {"ssh": "ssh_command", "ssh-config": "ssh_include", "list-ephemeral": "list", "volume": "volumes"}
    commands = set(typer.main.get_command(app).commands) - {"sandbox", "ui"}
    assert [command for command in commands if renamed.get(command, command) not in calls] == []
