"""Puts the agent, and the storage library that it uses, on a machine."""

import hashlib
import io
import platform
import tarfile
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from gpuladder.agent import scripts
from gpuladder.core.errors import BootstrapError
from gpuladder.core.records import Address
from gpuladder.remote.host import Host
from gpuladder.remote.openssh import Result
from gpuladder.remote.shell import SCRIPTS, remote_script
from gpuladder.store.workers import in_background

_PACKAGE = Path(__file__).parents[1]
_LOCK = Path(__file__).with_name("obstore.lock")
_INSTALL_SECONDS = 600
# What the agent imports from outside its own package.
_STORE_MODULES = (
    "access",
    "checkpoints",
    "connection",
    "content",
    "errors",
    "in_use",
    "key_index",
    "layout",
    "objects",
    "sources",
    "uplink",
    "workers",
)
_IMPORTED = (
    "core/run_record",
    "core/curves",
    "core/install_inputs",
    "core/job_keys",
    "core/pinned_inputs",
    *(f"store/{name}" for name in _STORE_MODULES),
)
_MAIN = """import sys
from pathlib import Path

sys.path.append(str(Path(sys.argv[0]).with_name("{library}")))
from gpuladder.agent.main import main

main()
"""


@cache
def folder_name() -> str:
    """Each version has a folder of its own, so a newer client changes nothing under a run."""
    return f"agent-{hashlib.sha256(repr(_files()).encode()).hexdigest()[:12]}"


def install_agent(host: Host, workspace: str) -> None:
    values = {"workspace": workspace, "compile": ""}
    result = _run(host, "install_agent", values, _files())
    if result.status and host.address.enter_to_install:
        result = _run(host.for_installing, "install_agent", values, _files())
    if result.status:
        raise BootstrapError(f"The agent could not be installed: {result.output.strip()[-1000:]}")


def install_agent_early(address: Address, private_key: str, workspace: str) -> None:
    """In the background, while a new machine is bootstrapped. Where this fails, the run's start installs the agent.

    It takes a login of its own, so it leaves out a site, which may limit logins or ask its user for each."""

    def install() -> None:
        with Host(address, private_key) as host:
            _run(host, "install_agent", {"workspace": workspace, "compile": "yes"}, _files())

    if not address.own_ssh:
        in_background(install)


def install_obstore(host: Host, workspace: str) -> None:
    """This computer's copy is sent where it fits, since a cluster's nodes may reach a bucket but no package index."""
    values = {"workspace": workspace, "library": _library_name()}
    result = _run(host, "install_obstore", values | {"source": "none"})
    if result.status and f"{platform.system()} {platform.machine()}" in result.output:
        result = _run(host, "install_obstore", values | {"source": "stdin"}, _own_obstore())
    if result.status:
        result = _run(host.for_installing, "install_obstore", values | {"source": "index"})
    if result.status:
        # uv lists every hash that it would have taken, which would crowd out the cause.
        said = "\n".join(line for line in result.output.splitlines() if not line.strip().startswith("sha256:"))
        raise BootstrapError(f"obstore, which saves results, could not be installed: {said.strip()[-1000:]}")


@cache
def _files() -> dict[str, bytes]:
    sources = [*(_PACKAGE / "agent").rglob("*.py"), *(_PACKAGE / f"{module}.py" for module in _IMPORTED)]
    files = {
        str(path.relative_to(_PACKAGE.parent)): path.read_bytes()
        for path in sorted([*sources, *(SCRIPTS / f"{name}.sh" for name in scripts.NAMES)])
    }
    return files | {
        "__main__.py": _MAIN.format(library=_library_name()).encode(),
        "launch": (SCRIPTS / "launch_agent.sh").read_bytes(),
        _LOCK.name: _LOCK.read_bytes(),
    }


def _library_name() -> str:
    return _LOCK.read_text("utf-8").split()[0].replace("==", "-")


def _own_obstore() -> dict[str, bytes]:
    from importlib.metadata import distribution

    installed = distribution("obstore").files or []
    return {str(file): file.read_binary() for file in installed if file.suffix in (".py", ".so")}


def _run(host: Host, script: str, values: Mapping[str, object], files: Mapping[str, bytes] = {}) -> Result:
    with tempfile.TemporaryFile() as data:
        with tarfile.open(fileobj=data, mode="w:gz", compresslevel=1) as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size, member.mode = len(content), 0o755
                archive.addfile(member, io.BytesIO(content))
        data.seek(0)
        return host.run_script(remote_script(script, {**values, "folder": folder_name()}), _INSTALL_SECONDS, data=data)
