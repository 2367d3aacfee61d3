"""What a provider can know of the Pulumi command that has started it."""

import os
import re

from gpuladder.core.errors import LockedError
from gpuladder.core.saved_state import JUDGED_VARIABLE, Judged

_ENGINE = re.compile(r"pulumi(?!-resource|-language)")
_UPDATES = ("up", "update", "watch")
_DESTROYS = ("destroy", "down", "dn")


def is_update() -> bool:
    """The engine asks for a deletion in the same words in `up` as in `destroy`, so its command line must tell.

    An engine that has just died has none, so whoever is about to delete must then check that it lives."""
    import psutil

    engine = next((parent for parent in psutil.Process().parents() if _ENGINE.match(parent.name())), None)
    words = engine.cmdline()[1:] if engine else []
    return next((word in _UPDATES for word in words if word in _UPDATES + _DESTROYS), False)


def check_judged(**saved: str) -> None:
    """For a provider's `read`, which `destroy --refresh` calls with the stack locked and before any deletion."""
    if text := os.environ.get(JUDGED_VARIABLE):
        judged = Judged.model_validate_json(text)
        if any(getattr(judged, name) != value for name, value in saved.items()):
            raise LockedError("Another run has changed the machine or its terms, so nothing was deleted.")
