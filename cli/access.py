"""`gpuladder ssh`, and the one line that makes plain `ssh` work too."""

import os
import shlex
import shutil
from pathlib import Path

from cli.backend import Backend
from cli.output import Output
from cli.project import find_project
from cli.remote import log_in
from ladder.errors import SettingsError
from ladder.keeping import check_holder
from ladder.names import StackName
from providers import ssh_config
from providers.clock import WallClock
from providers.files import write_private
from providers.lanes import Lanes

NO_SSH = "There is no `ssh` on PATH. Install OpenSSH's client."


def ssh(name: StackName, command: list[str]) -> None:
    if not shutil.which("ssh"):
        raise SettingsError(NO_SSH)
    backend = Backend(find_project())
    state = backend.existing(name)
    claim = state.claimed()
    assert state.lease is not None
    check_holder(state.lease, backend.project.owner(name.stack))
    ssh_config.remember(claim, log_in(state, Lanes(WallClock())), state.private_key)
    # One word is a shell line, as for ssh itself. Several are a command and its arguments, kept as they are.
    remote = command if len(command) <= 1 else [shlex.join(command)]
    os.execvp("ssh", [*ssh_config.ssh_command(claim), "--", *remote])


def include(install: bool, out: Output) -> None:
    line = f"Include {ssh_config.quoted(ssh_config.included_file())}"
    path = Path.home() / ".ssh" / "config"
    if not install:
        out.say(line)
        return
    before = path.read_bytes() if path.exists() else b""
    if line.encode() not in map(bytes.strip, before.splitlines()):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        # First, since below a Host line it would hold for that host alone. A link into a dotfiles folder stays one.
        write_private(path.resolve(), line.encode() + b"\n" + before)
    out.say(f"{path} includes gpuladder's hosts.")
