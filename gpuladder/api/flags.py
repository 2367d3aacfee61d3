"""Which of a stack's GPU settings came from flags, so that a later `--intent` is not overruled by them."""

from collections.abc import Callable, Mapping
from typing import Any

from gpuladder.core.clock import Clock

_GPU_KEYS = ("gpuType", "gpuCount")
# In the stack's settings file, under a namespace that the program does not read.
_SAVED = "gpuladder-flags:"


def with_origins(
    changes: Mapping[str, str | None], own: Mapping[str, Any], rents: Callable[[], bool], clock: Clock
) -> dict[str, str | None]:
    """The changes, a note of those that a flag makes, and the removal of those that an earlier flag made.

    A value that was set or edited by hand stays, as does any while the stack has its machine."""
    result = dict(changes) | {_SAVED + key: changes[key] for key in _GPU_KEYS if key in changes}
    earlier = [key for key in _GPU_KEYS if key in own and key not in changes]
    if "intent" in changes and earlier and rents():
        for key in earlier:
            if own[key] == own.get(_SAVED + key):
                result |= {key: None, _SAVED + key: None}
                clock.say(f"--intent clears `{key}: {own[key]}`, which an earlier flag saved")
            else:
                clock.warn(f"the stack's `{key}` overrules --intent. `pulumi config rm {key}` removes it.")
    return result
