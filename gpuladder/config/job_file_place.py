"""Where gpuladder.yaml is. Completion uses this, so it imports next to nothing."""

from pathlib import Path

from gpuladder.core.errors import NoJobFileError, SettingsError

FILE_NAMES = ("gpuladder.yaml", "gpuladder.yml")


def find_job_file(folder: Path) -> Path:
    """In that folder, or above it in the same checkout."""
    for place in (folder, *folder.parents):
        if len(found := [place / name for name in FILE_NAMES if (place / name).exists()]) > 1:
            raise SettingsError(f"{place} has both {' and '.join(FILE_NAMES)}. Remove one, or choose with --file.")
        if found:
            return found[0]
        if (place / ".git").exists() or not any((above / ".git").exists() for above in place.parents):
            break
    raise NoJobFileError(f"There is no {FILE_NAMES[0]} in {folder}. `gpuladder init` writes one to start from.")
