"""REST v2's request quota, and the headers that tell of it."""

import math
import time


class MinuteQuota:
    def __init__(self) -> None:
        self._window_ends = 0.0
        self._used = 0

    def spend(self, quota: int) -> tuple[bool, dict[str, str]]:
        """Whether this request is within the quota, and the headers of its reply."""
        if (now := time.monotonic()) >= self._window_ends:
            self._window_ends, self._used = now + 60, 0
        self._used += 1
        left = math.ceil(self._window_ends - now)
        headers = {
            "RateLimit-Policy": f'"minute";q={quota};w=60',
            "RateLimit": f'"minute";r={max(0, quota - self._used)};t={left}',
        }
        return (True, headers) if self._used <= quota else (False, headers | {"Retry-After": str(left)})
