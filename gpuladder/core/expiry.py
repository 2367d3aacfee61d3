"""When a machine ends."""

import math
from datetime import UTC, datetime

from gpuladder.core.errors import SettingsError
from gpuladder.core.policy import DAY, Policy
from gpuladder.core.records import Claim, Machine, Marker, Terms

CLOCK_TOLERANCE_SECONDS = 2


def expiry_of(claimed: int, settings: Policy) -> int:
    return claimed + max(1, round(settings.ttl_days * DAY))


def ceiling_of(marker: Marker, settings: Policy) -> int:
    """When `maxTtlDays` ends."""
    return marker.life_start + round(settings.ceiling_days * DAY)


def terms_of(marker: Marker, settings: Policy, machine_id: str = "") -> Terms:
    expires, grace = expiry_of(marker.life_start, settings), math.ceil(settings.grace_minutes * 60)
    if marker.cutoff:
        expires, grace = min(expires, marker.expires), min(grace, marker.cutoff - marker.expires)
    return Terms(
        machine_id=machine_id,
        expires=expires,
        grace_seconds=grace,
        idle_seconds=math.ceil((settings.idle_minutes or 0) * 60),
        guard_seconds=math.ceil(settings.guard_minutes * 60),
    )


def current_expiry(machine: Machine, terms: Terms | None, longest_life_seconds: int = 0) -> int | None:
    """The marker holds the expiry at the claim; only the stack knows of an extension."""
    if terms and terms.machine_id == machine.id:
        return terms.expires
    marker = machine.marker
    return max(marker.expires, marker.life_start + longest_life_seconds) if marker and marker.expires else None


def check_ceiling(claim: Claim, machine: Machine, terms: Terms, now: float) -> None:
    """Refuses an expiry later than the cloud's own limit on the machine's life.

    A restart renews a VM's limit in full, so for a stopped one the limit counts from now."""
    is_extended, ends = terms.expires > claim.marker.expires, terms.expires + terms.grace_seconds
    if machine.host_ends and is_extended and ends > machine.host_ends:
        raise SettingsError(
            f"{machine.name} cannot live until {rfc3339(terms.expires)}: its host's offer ends at "
            f"{rfc3339(machine.host_ends)}, which stops it for good. Set `ttlDays` to at most "
            f"{_most_days(claim, terms, machine.host_ends):g}, or move your work to another machine. It is untouched."
        )
    ceiling = machine.ceiling or (machine.run_limit and int(now) + machine.run_limit)
    if ceiling and is_extended and ends > ceiling:
        most = _most_days(claim, terms, ceiling)
        raise SettingsError(
            f"{machine.name} cannot live until {rfc3339(terms.expires)}: {claim.site.lane} itself ends it at "
            f"{rfc3339(ceiling)}, a limit that `maxTtlDays` fixed at the claim and that cannot be moved while "
            f"it runs. Set `ttlDays` to at most {most:g}, or destroy it and start again with a larger "
            "`maxTtlDays`. The machine is untouched."
        )


def _most_days(claim: Claim, terms: Terms, end: int) -> float:
    return math.floor((end - terms.grace_seconds - claim.marker.life_start) / DAY * 100) / 100


def clock_offset(sent: float, received: float, told: float) -> float:
    """What to add to this computer's clock to get a cloud's, which told its time in whole seconds in between."""
    return 0 if sent - 1 - CLOCK_TOLERANCE_SECONDS <= told <= received + CLOCK_TOLERANCE_SECONDS else told - received


def rfc3339(epoch: float) -> str:
    return utc(epoch).strftime("%Y-%m-%dT%H:%M:%SZ")


def utc(epoch: float) -> datetime:
    return datetime.fromtimestamp(epoch, UTC)
