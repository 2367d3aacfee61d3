"""Lets the resources of one `up` share a login to a cloud's machine. They use it a moment apart."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gpuladder.core.records import Address
from gpuladder.remote.host import Host

# By address and key.
_Destination = tuple[Address, str]


class RecentLogins:
    def __init__(self) -> None:
        # For how long after it was made a login is used again. An older one is no proof that a new one would work.
        self.seconds: float = 0
        self._lock = threading.Lock()
        # Those that nobody is using, and when each was made.
        self._idle: dict[_Destination, tuple[Host, float]] = {}

    @contextmanager
    def __call__(self, address: Address, private_key: str) -> Iterator[Host]:
        destination = address.model_copy(update={"host_key": None}), private_key
        with self._lock:
            host, made = self._idle.pop(destination, (None, 0.0))
        if host and address.host_key not in (None, host.connection.host_key):
            host.close()
            host = None
        if host is None:
            host, made = Host(address, private_key), time.monotonic()
        try:
            yield host
        except BaseException:
            host.close()
            raise
        # The user's own ssh has its own way of keeping a login.
        self._keep(destination, host, made, 0 if address.own_ssh else made + self.seconds - time.monotonic())

    def _keep(self, destination: _Destination, host: Host, made: float, seconds: float) -> None:
        with self._lock:
            is_kept = seconds > 0 and self._idle.setdefault(destination, (host, made))[0] is host
        if not is_kept:
            host.close()
            return
        timer = threading.Timer(seconds, self._close_if_idle, (destination, host))
        timer.daemon = True
        timer.start()

    def _close_if_idle(self, destination: _Destination, host: Host) -> None:
        with self._lock:
            if is_idle := destination in self._idle and self._idle[destination][0] is host:
                del self._idle[destination]
        if is_idle:
            host.close()


RECENT_LOGINS = RecentLogins()
