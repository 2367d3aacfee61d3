"""Lets the resources of one `up` share a login to a cloud's machine."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gpuladder.core.errors import CouldNotAskError
from gpuladder.core.records import Address
from gpuladder.remote.host import Host

_ANSWER_SECONDS = 3


class RecentLogins:
    def __init__(self) -> None:
        # For so long after it was made, a login is proof that a new one would work. With none, no login is kept.
        self.seconds: float = 0
        self._lock = threading.Lock()
        # By address and key, those that nobody is using, and when each was made. They end with this process.
        self._idle: dict[tuple[Address, str], tuple[Host, float]] = {}

    @contextmanager
    def __call__(self, address: Address, private_key: str, *, is_a_test: bool = False) -> Iterator[Host]:
        """An older login is used if it still answers, unless the caller means to test that one can be made."""
        destination = address.model_copy(update={"host_key": None}), private_key
        with self._lock:
            host, made = self._idle.pop(destination, (None, 0.0))
        if host and not (
            address.host_key in (None, host.connection.host_key)
            and (time.monotonic() < made + self.seconds or (not is_a_test and _answers(host)))
        ):
            host.close()
            host = None
        if host is None:
            host, made = Host(address, private_key), time.monotonic()
        is_kept = False
        try:
            yield host
            # The user's own ssh has its own way of keeping a login.
            if self.seconds and not address.own_ssh:
                with self._lock:
                    is_kept = self._idle.setdefault(destination, (host, made))[0] is host
        finally:
            if not is_kept:
                host.close()


def _answers(host: Host) -> bool:
    with suppress(CouldNotAskError):
        return host.run_script("true", _ANSWER_SECONDS).status == 0
    return False


RECENT_LOGINS = RecentLogins()
