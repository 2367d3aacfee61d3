"""A session on a machine, on this process's own input and output. It imports only the standard library."""

import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from gpuladder.core.errors import SettingsError
from gpuladder.remote.shell import SCRIPTS, remote_script

# For an address that may be out of date. The cloud is asked after that.
FIRST_TRY = ("-oConnectTimeout=3",)
_SSH_FAILED = 255


def without_prompts() -> dict[str, str]:
    """Options do not reach the ssh that makes a jump, but these do. OpenSSH before 8.4 asks only with a DISPLAY."""
    asker = {"SSH_ASKPASS": str(SCRIPTS / "no_prompt.sh"), "SSH_ASKPASS_REQUIRE": "force"}
    return asker | {"DISPLAY": os.environ.get("DISPLAY") or "none"}


def forwarding(ports: Sequence[str]) -> list[str]:
    options = ["-oExitOnForwardFailure=yes"] if ports else []
    for text in map(str.strip, ports):
        if short := re.fullmatch(r"(\d+)(?::(\d+))?", text):
            text = f"{short[1]}:localhost:{short[2] or short[1]}"
        elif ":" not in text:
            raise SettingsError(f"-L is {text[:80]!r}. Write a port such as 8888, or 9999:localhost:8888.")
        options += ["-L", text]
    return options


def remote_line(command: Sequence[str]) -> list[str]:
    """One word is a shell line, as for ssh itself. Several are a command and its arguments, kept as they are."""
    return list(command) if len(command) <= 1 else [shlex.join(command)]


def start_script(ssh: Sequence[str], script: str, errors: IO[bytes]) -> "subprocess.Popen[bytes]":
    line = f"GPULADDER_STEP=1 {shlex.join(['bash', '--norc', '-c', script])}"
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [*ssh, "--", line], stdin=pipe, stdout=pipe, stderr=errors, env=os.environ | without_prompts()
    )


def run_session(
    ssh: Sequence[str], command: Sequence[str], options: Sequence[str] = (), *, is_first_try: bool
) -> int | None:
    """The exit status. A first try that does not get in says nothing, reads no input, and returns None."""
    call = f"GPULADDER_CALL={os.urandom(8).hex()}"
    line = [f"export {call}/$$; {text}" for text in remote_line(command)]
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as folder:
        log, proof = Path(folder, "log"), Path(folder, "logged-in")
        # ssh exits 255 both for itself and for a command, which must never be run twice.
        local = f"-oLocalCommand=: >{shlex.quote(str(proof)).replace('%', '%%')}"
        first_try = [*FIRST_TRY, "-E", str(log), "-oPermitLocalCommand=yes", local] if is_first_try else []
        status = _wait([*ssh, *first_try, *options, "--", *line], ssh, call if line else None)
        if is_first_try and status == _SSH_FAILED and not proof.exists():
            return None
        sys.stderr.write(log.read_text("utf-8", "replace") if log.exists() else "")
    return status


def _wait(arguments: list[str], ssh: Sequence[str], call: str | None) -> int:
    """With no terminal there, Ctrl-C would end ssh and leave the command running. Another login passes it on."""
    interrupts: list[subprocess.Popen[bytes]] = []

    def interrupt(*_: object) -> None:
        script = remote_script("interrupt", {"call": call, "signal": "KILL" if interrupts else "INT"})
        with Path(os.devnull).open("wb") as unread:
            interrupts.append(start_script([*ssh, *FIRST_TRY], script, unread))
        if len(interrupts) > 1:
            process.terminate()

    with ExitStack() as handlers:

        def handle(number: signal.Signals, handler: "signal._HANDLER") -> None:
            if threading.current_thread() is threading.main_thread():
                handlers.callback(signal.signal, number, signal.signal(number, handler))

        # ssh inherits this, and so stays to show what the command says as it ends.
        handle(signal.SIGINT, signal.SIG_IGN if call else lambda *_: None)
        process = subprocess.Popen(arguments, env=os.environ | without_prompts() | {"SHELL": "/bin/sh"})
        if call:
            handle(signal.SIGINT, interrupt)
        for ending in (signal.SIGTERM, signal.SIGHUP):
            handle(ending, lambda *_: process.terminate())
        status = process.wait()
    for other in interrupts:
        other.communicate()
    if interrupts and status in (_SSH_FAILED, -signal.SIGTERM):
        return 128 + signal.SIGINT
    return status if status >= 0 else 128 - status
