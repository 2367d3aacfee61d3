"""A network with loopback alone, for a program that might look for the internet or a metadata server."""

import ctypes
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.sshd import which

_CLONE_NEWNET = 0x40000000


@contextmanager
def own_network():
    """For this thread, and the threads and processes that it starts."""
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open() as before:
        if not which("ip") or libc.unshare(_CLONE_NEWNET):
            pytest.skip("Only root can make a network namespace, and it takes `ip`.")
        try:
            subprocess.run([which("ip"), "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(before.fileno(), _CLONE_NEWNET) == 0
