"""Waiting for something that gives no signal."""

import time
from collections.abc import Callable

_POLL_SECONDS = 0.02


def comes_true(condition: Callable[[], object], seconds: float) -> bool:
    """Asks until it holds, for so many seconds at most."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True
