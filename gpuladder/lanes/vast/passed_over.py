"""What this computer has learned that a search does not show: hosts that failed to start, and offers just taken."""

import hashlib
from contextlib import suppress

from gpuladder.core.policy import DAY
from gpuladder.local.files import state_path

BAD_HOST_SECONDS = DAY


class Notes:
    """A time for each id, kept for a day. A note that cannot be written or read costs one more try, and no more."""

    def __init__(self, kind: str, url: str) -> None:
        self._folder = "vast", f"{kind}-{hashlib.sha256(url.encode()).hexdigest()[:16]}"

    def add(self, number: int, now: float) -> None:
        with suppress(OSError):
            state_path(*self._folder, str(number)).write_text(repr(now), "utf-8")

    def times(self, now: float) -> dict[int, float]:
        found = {}
        with suppress(OSError):
            for path in state_path(*self._folder, "any").parent.iterdir():
                with suppress(OSError, ValueError):
                    if abs(now - (noted := float(path.read_text("utf-8")))) < BAD_HOST_SECONDS:
                        found[int(path.name)] = noted
                    else:
                        path.unlink()
        return found
