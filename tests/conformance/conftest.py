import json
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from gpuladder.api.sandbox import open_sandbox
from sandbox.world import Sandbox
from tests.conformance.discovery import Discovery
from tests.conformance.renting import Renter

_CALLERS_OWN = re.compile(r"(RUNPOD|VAST|EPM|GOOGLE|GCLOUD|CLOUDSDK|GPULADDER)_.*|.*_PROXY", re.IGNORECASE)


def installed(variable: str, advice: str) -> Path:
    """Where scripts/conformance.sh put a witness. CI may not pass for want of one."""
    if not os.environ.get(variable):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(advice)
    return Path(os.environ[variable])


def guarded(python: Path, script: str | Path) -> list[Path | str]:
    """The command that runs a script of this folder, and ends it if it dials anything but the sandbox."""
    here = Path(__file__).parent
    return [python, "-I", here / "only_the_sandbox.py", here / script]


@pytest.fixture(scope="session")
def witness_python() -> Path:
    return installed("CONFORMANCE_PYTHON", "run `make conformance`, which installs RunPod's and Google's libraries")


@pytest.fixture(scope="session")
def terraform_folder() -> Path:
    return installed(
        "CONFORMANCE_TERRAFORM",
        "install micromamba or conda; `make conformance` then fetches opentofu and terraform-provider-google",
    )


def _discovery_document(python: Path, name: str) -> Any:
    (path,) = python.parent.parent.glob(f"lib/*/site-packages/googleapiclient/discovery_cache/documents/{name}.json")
    return json.loads(path.read_bytes())


@pytest.fixture(scope="session")
def discovery(witness_python: Path) -> Discovery:
    return Discovery(_discovery_document(witness_python, "compute.v1"))


@pytest.fixture(scope="session")
def resource_manager(witness_python: Path) -> Any:
    return _discovery_document(witness_python, "cloudresourcemanager.v1")


@pytest.fixture(scope="session")
def billing(witness_python: Path) -> Any:
    return _discovery_document(witness_python, "cloudbilling.v1")


@pytest.fixture
def box() -> Iterator[Sandbox]:
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def renter(box: Sandbox, monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> Renter:
    for name in list(filter(_CALLERS_OWN.fullmatch, os.environ)):
        monkeypatch.delenv(name)
    for name, value in (box.env | dict.fromkeys(("XDG_STATE_HOME", "XDG_CACHE_HOME"), str(tmp_path))).items():
        monkeypatch.setenv(name, value)
    return Renter(box)


def _unwrapped(node: dict[str, Any]) -> Any:
    return json.loads(node["plaintext"]) if "plaintext" in node else node


@dataclass(frozen=True)
class Provisioned:
    box: Sandbox
    calls: list[dict[str, Any]]
    resources: dict[str, dict[str, Any]]


@pytest.fixture(scope="session")
def provisioned() -> Iterator[Provisioned]:
    """The suite's one run of the real engine: a VM on GCP, with what it sent and what it saved."""
    with open_sandbox() as box:

        def run(*command: str) -> str:
            done = subprocess.run(command, cwd=box.project, env=box.env, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        run("gpuladder", "provision", "--issue", "156")
        state = run("pulumi", "stack", "export", "--stack", "issue-156", "--show-secrets")
        saved = json.loads(state, object_hook=_unwrapped)["deployment"]["resources"]
        calls = [call for call in box.state()["calls"] if call["lane"] == "gcp"]
        yield Provisioned(box, calls, {resource["type"]: resource for resource in saved})
