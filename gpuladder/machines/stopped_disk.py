"""Gets at a stopped machine's disk: it is started for as long as that takes, without GPUs where its cloud allows."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gpuladder.core import power
from gpuladder.core.burn import cap_of
from gpuladder.core.caller import poll
from gpuladder.core.errors import GoneError, GpuladderError
from gpuladder.core.records import Address, Claim
from gpuladder.engine.state import StackState
from gpuladder.lanes.settings import Settings
from gpuladder.machines.context import Context
from gpuladder.remote.login import reach


@contextmanager
def disk_of(context: Context, state: StackState, claim: Claim, *, with_gpus: bool) -> Iterator[Address | None]:
    """Yields None for a machine that could only start with its GPUs, unless `with_gpus`. `state` has its secrets.

    Should this process die meanwhile, the machine's watchdog stops it again."""
    # The head of a group has its results.
    claim = claim.nodes[0]
    lane, caller, settings = context.lanes(claim.site), context.caller, Settings()
    with suppress(GpuladderError):
        settings = context.settings_of(state)
    for _ in poll(caller, f"{claim.name} to stop", power.POWER_SECONDS):
        if (live := power.describe_ours(lane, claim)).status != "stopping":
            break
    was_stopped = live.status == "stopped"
    if was_stopped and (address := lane.address_while_stopped(live)):
        yield address
        return
    # Our own stop must not make that look like a user's, after which no run that is queued there would be recovered.
    was_outbid = was_stopped and live.host_ends and lane.why_stopped(live) == "preempted"
    try:
        if was_stopped and (started := power.start_without_gpus(lane, claim, caller)):
            caller.reporter.say(f"Starting {claim.name} without a GPU, to read its disk.")
            live = started
        elif live.needs_starting and not with_gpus:
            yield None
            return
        elif live.needs_starting:
            caller.reporter.say(f"Starting {claim.name} to read its disk. Its cloud starts it only with its GPUs.")
            live = power.resume(lane, claim, cap_of(settings), caller)
        boot_seconds = settings.boot_minutes * 60
        address = reach(context.lanes, claim, live, state.presence, state.private_key, boot_seconds).address
        yield address
        if was_stopped and address and context.before_stopping_again:
            context.before_stopping_again(claim, address)
    finally:
        with suppress(GoneError):
            if was_stopped:
                stopped = power.stop(lane, claim, caller, may_wait=True)
                if was_outbid and not stopped.waiting:
                    lane.give_up(stopped)
