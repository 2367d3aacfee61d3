"""AWS's request limits: a token bucket for each account, region and action."""

import time

from sandbox.aws.wire import Request, recorded

# A bucket's size, and its refill each second.
_BY_ACTION = {
    "RunInstances": (5, 2),
    "StartInstances": (5, 2),
    "TerminateInstances": (100, 5),
    "CreateTags": (100, 10),
    "DeleteTags": (100, 10),
    "GetServiceQuota": (5, 5),
    "GetAWSDefaultServiceQuota": (5, 5),
    "ListServiceQuotas": (10, 10),
    "GetProducts": (10, 5),
    "GetParameter": (40, 40),
    "GetParameters": (40, 40),
}
_READS, _UNFILTERED_READS, _CHANGES = (100, 20), (50, 10), (50, 5)
_COSTLY_WHEN_UNFILTERED = (
    *("DescribeInstances", "DescribeInstanceStatus", "DescribeNetworkInterfaces", "DescribeSecurityGroups"),
    *("DescribeSpotInstanceRequests", "DescribeVolumes"),
)


class Throttle:
    def __init__(self) -> None:
        self._buckets: dict[tuple[object, ...], tuple[float, float]] = {}

    def admit(self, account: str, request: Request, scale: float) -> None:
        if not scale or request.service == "sts":
            return
        size, refill = limit = _limit(request)
        key, now = (account, request.region, request.action, limit), time.monotonic()
        tokens, then = self._buckets.get(key, (size, now))
        tokens = min(size, tokens + (now - then) * refill / scale)
        if tokens < 1:
            raise recorded("throttled", request.service)
        self._buckets[key] = tokens - 1, now


def _limit(request: Request) -> tuple[int, int]:
    if request.action in _COSTLY_WHEN_UNFILTERED and not request.params:
        return _UNFILTERED_READS
    return _BY_ACTION.get(request.action, _READS if request.action.startswith(("Describe", "Get")) else _CHANGES)
