"""Lengths of time as people type them: 90m, 4h, 2 days or 1d12h."""

import re
from datetime import UTC, datetime, timedelta

from gpuladder.core.errors import SettingsError

Since = str | datetime | timedelta | None
_UNITS = {
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
    604800: "w week weeks",
}
_SECONDS = {name: seconds for seconds, names in _UNITS.items() for name in names.split()}


def duration_in(text: str) -> float | None:
    """In seconds. None for any other text, such as a number with no unit."""
    parts = re.findall(r"([0-9]{1,9}(?:\.[0-9]+)?|\.[0-9]+) ?([a-z]+) ?|(.)", text.strip().lower())
    if not parts or any(other or unit not in _SECONDS for _, unit, other in parts):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit, _ in parts)


def days_in(ttl: str) -> float:
    if (seconds := duration_in(str(ttl))) is None:
        raise SettingsError(f"--ttl is {ttl!r:.80}. Write a number with its unit: 90m, 4h, 2d or 1d12h.")
    return seconds / 86400


def start_of(since: Since, now: float) -> float:
    if since is None:
        return 0
    if isinstance(since, timedelta):
        return max(0, now - since.total_seconds())
    if isinstance(since, str):
        if (ago := duration_in(since)) is not None:
            return max(0, now - ago)
        try:
            since = datetime.fromisoformat(since.strip().upper())
        except ValueError:
            raise SettingsError(f"--since is {since!r:.80}. Write 90m, 12h, 7d, 2w or a date, 2026-12-01.") from None
    return max(0, (since if since.tzinfo else since.replace(tzinfo=UTC)).timestamp())
