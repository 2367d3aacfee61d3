"""How often each endpoint may be called."""

import time
from collections import defaultdict, deque
from dataclasses import replace

from sandbox.calls import Refusal, Reply
from sandbox.vast.errors import recorded, refusal
from sandbox.vast.hosts import DAY
from sandbox.vast.section import Vast

# So many calls in so many seconds.
STATED = {
    "search": (10, 60.0),
    "create": (1, 4.5),
    "list": (1, 1.0),
    "get": (1, 2.0),
    "setState": (1, 1.0),
    "delete": (1, 3.0),
    "secrets": (1, 5.0),
    "charges": (1, 1.0),
}


class Limits:
    def __init__(self) -> None:
        self._admitted: dict[tuple[str, str | None], deque[float]] = defaultdict(deque)
        self.searches = 0

    def admit(self, scenario: Vast, operation: str, key: str | None) -> None:
        """Each key has limits of its own. A call that is refused does not count."""
        if operation not in STATED:
            return
        calls, seconds = STATED[operation]
        now, recent = time.monotonic(), self._admitted[operation, key]
        while recent and recent[0] <= now - seconds * scenario.rate_scale:
            recent.popleft()
        if len(recent) >= calls:
            raise _too_frequent(operation, seconds)
        if operation == "search":
            if scenario.search_quota is not None and self.searches >= scenario.search_quota:
                midnight = (int(time.time()) // DAY + 1) * DAY
                raise Refusal(replace(recorded("search_quota_exceeded"), headers={"X-RateLimit-Reset": str(midnight)}))
            self.searches += 1
        recent.append(now)


def _too_frequent(operation: str, seconds: float) -> Refusal:
    message = f"API requests too frequent endpoint threshold={seconds}"
    if operation == "search":
        return refusal("throttled_text")
    if operation == "delete":
        return Refusal(Reply(429, {"success": False, "error": "rate_limit_exceeded", "msg": message}))
    return refusal("throttled", detail=message)
