"""`gpuladder sandbox`: runs a command or a shell in a sandbox, and passes signals on to it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from gpuladder.api.sandbox import fill_with_runs, open_sandbox


def run_in_sandbox(scenario: Path | None, command: list[str], *, with_runs: bool = False) -> int:
    with open_sandbox(scenario) as box:
        folder = fill_with_runs(box, lambda line: print(line, file=sys.stderr)) if with_runs else box.project
        if not command:
            hint = "gpuladder ui" if with_runs else "gpuladder provision --issue 156"
            print(f"Nothing here is billed. Try `{hint}`; leave with `exit`.", file=sys.stderr)
        try:
            child = subprocess.Popen(command or [os.environ.get("SHELL", "sh")], cwd=folder, env=box.env)
        except OSError as error:
            print(f"gpuladder: cannot run {error.filename}: {error.strerror}", file=sys.stderr)
            return 127
        # The terminal sends Ctrl-C to the command itself. The stand-ins must outlive it, and then be cleared away.
        signal.signal(signal.SIGINT, lambda *_: None)
        for ending in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(ending, lambda number, _: child.send_signal(number))
        status = child.wait()
    return status if status >= 0 else 128 - status
