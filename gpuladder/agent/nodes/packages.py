"""Gives a node the head's versions of its Python packages. Unpinned requirements may have resolved to others."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from gpuladder.agent import processes
from gpuladder.agent.assignment import Assignment, private_folder
from gpuladder.agent.environment import describe_environment
from gpuladder.agent.folder import RunFolder
from gpuladder.agent.log import masked
from gpuladder.agent.scripts import script
from gpuladder.core.run_record import Environment

_INSTALL_SECONDS, _POLL_SECONDS = 1800, 0.1
_MOST_NAMED, _SAID_CHARACTERS = 8, 400


def align(job: Assignment, folder: RunFolder, wanted: Environment) -> str:
    """Returns what still differs from the head's environment, or nothing."""
    found, failure = folder.environment() or Environment(), ""
    direct = {*wanted.direct_packages, *found.direct_packages}
    pins = {name: version for name, version in wanted.packages.items() if name not in direct}
    # A package that is missing here is installed only as one of these needs it. It may be the head's system's own, and
    # the index's package of that name a stranger's.
    if changed := [name for name, version in pins.items() if found.packages.get(name, version) != version]:
        failure = _install(job, folder, pins, changed, found.installed_from)
        folder.note_environment(found := describe_environment(folder.workspace, Path(job.checkout).name))
    differences = _differences(found, wanted)
    if len(differences) > _MOST_NAMED:
        differences[_MOST_NAMED:] = [f"and {len(differences) - _MOST_NAMED} more"]
    return "; ".join(filter(None, [*differences, failure])) if differences else ""


def _differences(found: Environment, wanted: Environment) -> list[str]:
    # Compiled code and pickles pass between the patch releases of one Python.
    pythons = [".".join(it.python.split(".")[:2]) for it in (found, wanted)]
    pairs = {"Python": (pythons[0], pythons[1])}
    pairs |= {name: (found.packages.get(name, ""), version) for name, version in wanted.packages.items()}
    return [
        f"{name} is {here or 'missing'} here and {there} on the head"
        for name, (here, there) in pairs.items()
        if there and here != there
    ]


def _install(job: Assignment, folder: RunFolder, pins: dict[str, str], changed: list[str], files: list[str]) -> str:
    """Returns why it failed, or nothing."""
    values = {
        "pins": "\n".join(f"{name}=={version}" for name, version in pins.items()),
        "changed": "\n".join(f"{name}=={pins[name]}" for name in changed),
        "lists": "\n".join(name for name in files if name.endswith((".txt", ".in"))),
    }
    text = os.fsdecode(script("align", {f"gpuladder_{name}": value for name, value in values.items()}))
    # In a file, since it has the job's secrets.
    path = private_folder(job.run_id) / "align"
    path.write_bytes(os.fsencode(processes.session_script(job, text, {})))
    in_image = [Path.home() / ".gpuladder" / "in-image"] * job.is_in_an_image
    with (
        tempfile.TemporaryFile(dir=path.parent) as output,
        subprocess.Popen(
            [*in_image, "bash", "--norc", path],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=job.checkout,
            env=processes.inherited_variables(job) | {"GPULADDER_SESSION": "run"},
            start_new_session=True,
        ) as process,
    ):
        deadline = time.monotonic() + _INSTALL_SECONDS
        while process.poll() is None:
            if folder.requested() or time.monotonic() > deadline:
                processes.end_session(process.pid)
                return "the install of the head's versions was cut short"
            time.sleep(_POLL_SECONDS)
        output.seek(0)
        said = output.read().decode(errors="replace")
    said = " ".join(masked(said, job.masks).split())[-_SAID_CHARACTERS:]
    return f"the head's versions could not be installed: {said}" if process.returncode else ""
