"""`gpuladder ssh`, and the one line that makes plain `ssh` work too."""

import os
import re
import shlex
import shutil
import stat
from functools import partial
from pathlib import Path

from gpuladder.api.machine_access import HOME_SECONDS, log_in_for_work
from gpuladder.cli.output import Output
from gpuladder.core.errors import GpuladderError, SettingsError
from gpuladder.core.existing_machine import check_holder
from gpuladder.core.names import StackName
from gpuladder.engine.backend import Backend
from gpuladder.engine.project import Project, find_project
from gpuladder.engine.state import StackState
from gpuladder.lanes.opened import Lanes
from gpuladder.local import ssh_config
from gpuladder.local.clock import WallClock
from gpuladder.local.files import replace_content
from gpuladder.local.payload import read_payload
from gpuladder.remote.steps import credentials_values, masks_of, step_script, tools_values

NO_SSH = "There is no `ssh` on PATH. Install OpenSSH's client."
# How programs that write a whole config, such as Ansible, Puppet or assh, say so in its opening comment.
_MANAGED = re.compile(
    rb"\A\s*(#.*\n\s*){0,10}#.*"
    rb"(ansible.managed\s*$|(file|config\w*) (is|was) [\w -]*(generated|managed)|do not (edit|modify) this file)",
    re.IGNORECASE | re.MULTILINE,
)


def ssh(name: StackName, command: list[str]) -> None:
    if not shutil.which("ssh"):
        raise SettingsError(NO_SSH)
    backend = Backend(find_project())
    state = backend.existing(name)
    claim = state.claimed()
    assert state.lease is not None
    check_holder(state.lease, backend.project.owner(name.stack))
    address = log_in_for_work(state, Lanes(WallClock()), partial(_home_scripts, backend.project, state))
    ssh_config.remember(claim, address, state.private_key)
    # One word is a shell line, as for ssh itself. Several are a command and its arguments, kept as they are.
    remote = command if len(command) <= 1 else [shlex.join(command)]
    os.execvp("ssh", [*ssh_config.ssh_command(claim), "--", *remote])


def _home_scripts(project: Project, state: StackState) -> list[str]:
    try:
        settings = project.settings(state.stack)
        payload = read_payload(settings, project.folder)
    except GpuladderError as error:
        WallClock().say(f"warning: this session has no .env: {error}")
        return []
    steps = {
        "tools": tools_values(state.claimed(), settings, payload),
        "credentials": credentials_values(settings, payload),
    }
    masks = masks_of(payload)
    scripts = [
        step_script(step, values, HOME_SECONDS, f"The step {step} failed.", masks) for step, values in steps.items()
    ]
    return scripts if settings.bootstrap else []


def include(install: bool, out: Output) -> None:
    line = f"Include {ssh_config.quoted(ssh_config.included_file())}"
    path = Path.home() / ".ssh" / "config"
    if not install:
        out.say(line)
        return
    try:
        obstacle = _prepend(path, line.encode())
    except OSError as error:
        obstacle = f"cannot be written ({error.strerror})"
    if obstacle:
        raise SettingsError(
            f"{path} {obstacle}, so it was left as it is. Put this line at its top, by whatever means you manage it:\n"
            f"{line}\n`gpuladder ssh` works without it."
        )
    out.say(f"{path} includes gpuladder's hosts.")


def _prepend(path: Path, line: bytes) -> str | None:
    """First, since below a Host line it would hold for that host alone. Returns why it was not done."""
    before = path.read_bytes() if path.exists() else b""
    if line in map(bytes.strip, before.splitlines()):
        return None
    # By its mode, which neither root nor a rename would otherwise heed.
    if path.exists() and not path.stat().st_mode & stat.S_IWUSR:
        return "is read-only"
    if _MANAGED.search(before):
        return "says that another program writes it"
    path.parent.mkdir(mode=0o700, exist_ok=True)
    replace_content(path, line + b"\n" + before)
    return None
