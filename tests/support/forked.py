"""Forks, as in fork_server.py, for the commands that a test cannot start with `World.start`.

Run as a module, it is the `gpuladder` command, and the commands in a sandbox that it opens run in forks."""

import os
from contextlib import contextmanager
from unittest.mock import patch

from gpuladder.api.sandbox import open_sandbox
from gpuladder.cli import start
from tests.support import fork_server
from tests.support.recorded import Recorded


def forking(world, env):
    """The variables with which `World.start` would start a command."""
    return world.recorded.added_to(env) | fork_server.variables()


@contextmanager
def _sandbox_with_forks(scenario):
    """It uses the fork server of the test, whose address is among this process's variables."""
    with open_sandbox(scenario) as box:
        box.env |= Recorded(box).added_to({name: it for name, it in os.environ.items() if name == "FORK_SERVER"})
        yield box


if __name__ == "__main__":
    with patch("gpuladder.cli.sandbox_shell.open_sandbox", _sandbox_with_forks):
        start.main()
