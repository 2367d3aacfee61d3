"""Finding a network volume by what the user calls it."""

from collections.abc import Sequence

from gpuladder.core.errors import SettingsError
from gpuladder.core.records import Volume


def volume_called(wanted: str, volumes: Sequence[Volume]) -> Volume:
    """By its id, or else by its name. A cloud lets names repeat, and letter case counts only to tell two apart."""
    found = (
        [volume for volume in volumes if volume.id == wanted]
        or [volume for volume in volumes if volume.name == wanted]
        or [volume for volume in volumes if volume.name.lower() == wanted.lower()]
    )
    if not found:
        names = ", ".join(sorted({volume.name for volume in volumes})[:20]) or "none"
        raise SettingsError(
            f"No volume has the name or id {wanted[:80]!r}. The account has: {names}. `gpuladder volume create NAME` "
            "makes one."
        )
    if len(found) > 1:
        ids = ", ".join(f"{volume.id} in {volume.data_center}" for volume in found)
        raise SettingsError(f"{len(found)} volumes are called {wanted[:80]!r}: {ids}. Name one by its id.")
    return found[0]
