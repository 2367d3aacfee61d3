"""Keeps all of this computer's commands together inside AWS's smallest token buckets."""

import hashlib
from contextlib import suppress

from gpuladder.core.caller import Caller
from gpuladder.lanes.aws.refusals import Call
from gpuladder.local.files import locked, state_path

# The size of an action's bucket in one region, and how many calls a second refill it.
_BUCKETS = {"RunInstances": (5, 2), "StartInstances": (5, 2), "GetProducts": (10, 5), "GetServiceQuota": (5, 5)}
# The calls before ours may have been slower to arrive, since each had a connection to open.
_MARGIN_SECONDS = 0.25
# A longer queue means that the clock has been set back.
_LONGEST_QUEUE_SECONDS = 120


def wait_for_turn(call: Call, caller: Caller) -> None:
    """Other computers drain the same buckets, so a call can be throttled all the same, and is then sent again."""
    if call.action not in _BUCKETS:
        return
    size, rate = _BUCKETS[call.action]
    name = f"aws-{call.action}-{hashlib.sha256(repr((call.profile, call.region)).encode()).hexdigest()[:16]}"
    wait = 0.0
    with suppress(OSError), locked(name, f"another command's {call.action}", caller):
        # The file has the time at which the bucket is full again.
        path, now, full_at = state_path("pacing", name), caller.clock.now(), 0.0
        with suppress(FileNotFoundError, ValueError):
            full_at = float(path.read_text())
        full_at = (full_at if now < full_at < now + _LONGEST_QUEUE_SECONDS else now) + 1 / rate
        # ext4 flushes a file that is written over, which takes milliseconds.
        path.unlink(missing_ok=True)
        path.write_text(str(full_at))
        wait = full_at - now - size / rate
    if wait > 0:
        caller.sleep(wait + _MARGIN_SECONDS)
