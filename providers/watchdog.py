"""The watchdog as each lane's create request carries it."""

import base64
from pathlib import Path

from ladder.expiry import terms_of
from ladder.order import Order
from ladder.records import Marker, Terms
from providers.shell import script

# Apart from the state's format: a running watchdog ignores a line of any number but the one that it was started with.
TERMS_FORMAT = 1


def terms_line(terms: Terms, guard: str | None) -> str:
    """A stored format: machines of any earlier release read this line."""
    encoded = base64.b64encode(guard.encode()).decode() if guard else "-"
    return f"{TERMS_FORMAT} {terms.expires} {terms.grace_seconds} {terms.idle_seconds} {encoded} end"


def watchdog(order: Order, marker: Marker, lane: str, workspace: str, *, login: str = "", api: str = "") -> str:
    values = {
        "lane": lane,
        "workspace": workspace,
        "login": login,
        "api": api,
        "tick": order.settings.watchdog_seconds,
        "first_terms": terms_line(terms_of(marker, order.settings), order.settings.guard),
    }
    return script(Path(__file__).with_name("watchdog.sh"), values)
