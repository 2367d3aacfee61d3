"""A machine that can neither stop nor end itself, as some clouds' clusters are. Only a client or the reaper ends it."""

from gpuladder.core.policy import DAY
from gpuladder.core.records import Machine

# The key of `Machine.options` that marks one. Its value is when `maxTtlDays` ends.
CEILING_OPTION = "reaperCeiling"


class EndedOnInterrupt(KeyboardInterrupt):
    """The run was cancelled and not left to go on, since nothing else would have ended its machine."""


def needs_reaper(machine: Machine) -> bool:
    return CEILING_OPTION in (machine.options or {})


def is_beyond_reach(machine: Machine) -> bool:
    """Whether it is such a machine, and it or its head is down. Nothing starts that again, so its disk is lost."""
    head = machine.node(0)
    return needs_reaper(machine) and not (head and head.status in ("starting", "running"))


def last_moment(machine: Machine, expires: int) -> int | None:
    """When it is deleted whatever it holds. As in the watchdog, an extension past the ceiling still leaves a day."""
    ceiling = (machine.options or {}).get(CEILING_OPTION, "")
    if not ceiling.isdecimal():
        return None
    is_extended = machine.marker is None or expires > machine.marker.expires
    return max(int(ceiling), expires + DAY * is_extended)
