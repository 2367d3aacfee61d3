"""An instance's label, the only text that Vast.ai keeps for us. It has the marker, and what Vast.ai does not tell.

A stored format:
    NAME gpuladder1,TOKEN,STACK,COMPONENT,OWNER,RUNG,CLAIMED,EXPIRES,SINCE,CUTOFF,OFFER;STARTED,STATE,SERIAL,EXPIRY
The numbers before the semicolon are in base 36. watchdog.sh reads and writes the part after it."""

import re
from dataclasses import dataclass, replace
from typing import Self
from urllib.parse import quote, unquote

from gpuladder.core.records import Marker

MAX_LENGTH = 256
# A client has asked for the start, and the watchdog has yet to report it.
ASKED = "asked"
# The watchdog has reported this start, so it would report a later one too.
UP = "up"
# The watchdog has stopped it. With `clean`, it found nobody's work.
SELF, CLEAN = "self", "clean"
# A client has stopped it. With `cut`, the watchdog had not reported the start.
USER, CUT = "user", "cut"
# It was outbid, and its run has gone on elsewhere.
LOST = "lost"

_RESUMING_SECONDS = 600
_LONGEST_TAIL = len(f"{'z' * 7};{10**9},{ASKED},{10**9},{10**9}")
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
_LABEL = re.compile(
    r"(?P<name>\S+) gpuladder1,(?P<texts>[^,;]+(?:,[^,;]*){4}),(?P<numbers>[0-9a-z]{0,7}(?:,[0-9a-z]{0,7}){4})"
    r"(?:;(?P<started>\d{1,10}),(?P<state>[a-z]+),(?P<serial>\d{1,10}),(?P<expiry>\d{1,10}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Label:
    name: str
    marker: Marker
    # When it last started. Vast.ai tells only when it was rented.
    started: int
    state: str = ASKED
    # The serial number and the expiry of the terms that it was given while it was stopped, if any.
    serial: int = 0
    expiry: int = 0
    # The id of the offer that it was rented from.
    offer: int = 0

    @classmethod
    def new(cls, name: str, marker: Marker) -> Self | None:
        """None if the names do not fit. The rung's is left out first, since nothing relies on it."""
        labels = (cls(name, it, marker.claimed) for it in (marker, marker.model_copy(update={"rung": ""})))
        return next((label for label in labels if len(label._head()) + _LONGEST_TAIL <= MAX_LENGTH), None)

    @classmethod
    def read(cls, text: str) -> Self | None:
        if not (found := _LABEL.fullmatch(text.strip())):
            return None
        name, (token, stack, component, owner, rung) = unquote(found["name"]), found["texts"].split(",")
        claimed, expires, since, cutoff, offer = (int(it or "0", 36) for it in found["numbers"].split(","))
        marker = Marker(
            token=unquote(token),
            stack=name[int(stack[1:]) :] if re.fullmatch(r"\*[0-9]+", stack) else unquote(stack),
            component=unquote(component) or None,
            owner=unquote(owner),
            rung=unquote(rung),
            claimed=claimed,
            expires=expires,
            since=since or None,
            cutoff=cutoff or None,
        )
        started, serial, expiry = (int(found[key] or 0) for key in ("started", "serial", "expiry"))
        return cls(name, marker, started or claimed, found["state"] or ASKED, serial, expiry, offer)

    @property
    def text(self) -> str:
        return f"{self._head()};{self.started},{self.state},{self.serial},{self.expiry}"

    @property
    def knows_last_start(self) -> bool:
        """False where it could have been started from Vast.ai's console without the label showing it."""
        return self.state not in (ASKED, CUT, LOST)

    @property
    def tells_of_a_stop(self) -> bool:
        return self.state not in (ASKED, UP)

    def is_resuming(self, now: float) -> bool:
        return self.state == ASKED and self.marker.claimed != self.started > now - _RESUMING_SECONDS

    def stopped_by_a_client(self) -> Self:
        return replace(self, state=USER if self.knows_last_start else CUT)

    def _head(self) -> str:
        marker = self.marker
        # The stack's name is usually the end of the machine's, and is then given by where it begins.
        is_suffix = marker.stack and self.name.endswith(marker.stack)
        stack = f"*{len(self.name) - len(marker.stack)}" if is_suffix else _quoted(marker.stack)
        texts = map(_quoted, (marker.component or "", marker.owner, marker.rung))
        numbers = map(_base_36, (marker.claimed, marker.expires, marker.since or 0, marker.cutoff or 0, self.offer))
        return ",".join([f"{_quoted(self.name)} gpuladder1", _quoted(marker.token), stack, *texts, *numbers])


def _quoted(text: str) -> str:
    return quote(text, safe="@")


def _base_36(number: int) -> str:
    return _base_36(number // 36) + _DIGITS[number % 36] if number else ""
