"""The watchdog as a machine's start-up script, and the files from which it takes new terms."""

import base64
from pathlib import Path

from gpuladder.core.records import Terms, WatchdogStart
from gpuladder.remote.shell import script

# Apart from the state's format: a running watchdog ignores a line of any number but the one that it was started with.
TERMS_FORMAT = 1


def terms_line(terms: Terms, guard: str | None) -> str:
    """A stored format: machines of any earlier release read this line."""
    encoded = base64.b64encode(guard.encode()).decode() if guard else "-"
    return f"{TERMS_FORMAT} {terms.expires} {terms.grace_seconds} {terms.idle_seconds} {encoded} end"


def extras_line(terms: Terms, serial: int) -> str:
    """In a file of its own, since the first release's watchdog would ignore a longer terms line."""
    return f"{serial} {terms.guard_seconds} end"


def parse_terms_line(line: str) -> tuple[int, str] | None:
    """The expiry and the guard."""
    try:
        _, expires, _, _, guard, _ = line.split()
        return int(expires), "" if guard == "-" else base64.b64decode(guard).decode()
    except ValueError:
        return None


def watchdog(start: WatchdogStart, lane: str, workspace: str, *, login: str = "", api: str = "") -> str:
    values = {
        "lane": lane,
        "workspace": workspace,
        "login": login,
        "api": api,
        "tick": start.tick_seconds,
        "earliest": start.earliest,
        "first_terms": terms_line(start.terms, start.guard),
        "first_extras": extras_line(start.terms, start.serial),
    }
    return script(Path(__file__).parent / "scripts" / "watchdog.sh", values)
