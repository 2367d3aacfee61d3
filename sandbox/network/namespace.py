"""A network namespace that has no name. A descriptor holds it, so it cannot outlive the sandbox."""

import ctypes
import os
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

# From <linux/sched.h>.
_CLONE_NEWNET = 0x40000000
_TOOLS = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
_libc = ctypes.CDLL(None, use_errno=True)


class Namespace:
    def __init__(self) -> None:
        def make() -> int:
            _check(_libc.unshare(_CLONE_NEWNET))
            return os.open("/proc/thread-self/ns/net", os.O_RDONLY)

        self._descriptor = _in_new_thread(make)

    @property
    def path(self) -> str:
        return f"/proc/{os.getpid()}/fd/{self._descriptor}"

    def call(self, function: Callable[[], T]) -> T:
        """The sockets and the processes that the function makes are in the namespace, and stay there."""

        def inside() -> T:
            _check(_libc.setns(self._descriptor, _CLONE_NEWNET))
            return function()

        return _in_new_thread(inside)

    def ip(self, *commands: str) -> None:
        self._run(["ip", "-batch", "-"], commands)

    def iptables(self, *lines: str) -> None:
        """Replaces the tables that the lines name."""
        self._run(["iptables-restore", "--wait"], lines)

    def close(self) -> None:
        os.close(self._descriptor)
        self._descriptor = -1

    def _run(self, argv: list[str], lines: tuple[str, ...]) -> None:
        text = "".join(f"{line}\n" for line in lines)
        done = self.call(
            lambda: subprocess.run(argv, input=text, text=True, capture_output=True, env=_TOOLS, check=False)
        )
        if done.returncode:
            raise OSError(f"{argv[0]} failed: {done.stderr.strip()}")


def _in_new_thread(function: Callable[[], T]) -> T:
    """Each thread has a namespace of its own, so the sandbox's other threads never leave this computer's."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
