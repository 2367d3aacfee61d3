"""Where the user's project is. The quick commands use this, so it imports next to nothing."""

import os
import zlib
from contextlib import suppress
from pathlib import Path

from platformdirs import user_config_path, user_state_path

# In a project that gpuladder has made by itself.
PASSPHRASE_FILE = ".passphrase"


def locate_project(start: Path | None = None) -> Path | None:
    """In `start` or above it. With none: by GPULADDER_PROJECT, the current folder, or else the remembered one."""
    named = start or os.environ.get("GPULADDER_PROJECT")
    folder = Path(named or ".").expanduser().resolve()
    found = next((place for place in (folder, *folder.parents) if (place / "Pulumi.yaml").exists()), None)
    return found or (None if named else remembered_project())


def checkout_around(folder: Path) -> Path | None:
    return next((place for place in (folder, *folder.parents) if (place / ".git").exists()), None)


def is_chosen() -> bool:
    """Whether the user has named a project, or stands in one."""
    return bool(os.environ.get("GPULADDER_PROJECT") or locate_project(Path()))


def remembered_project() -> Path | None:
    with suppress(OSError):
        if (folder := Path(os.fsdecode(_memory().read_bytes()).strip())).is_absolute() and (
            folder / "Pulumi.yaml"
        ).exists():
            return folder
    return None


def remember_project(folder: Path) -> None:
    _memory().parent.mkdir(parents=True, exist_ok=True)
    _memory().write_bytes(bytes(folder.resolve()) + b"\n")


def passphrase_variables(project: Path) -> dict[str, str]:
    """The project's own passphrase comes before the environment's, since its stacks were made with it."""
    with suppress(FileNotFoundError):
        return {"PULUMI_CONFIG_PASSPHRASE": (project / PASSPHRASE_FILE).read_text("utf-8").strip()}
    return {}


def link_to_run_names(project: Path) -> Path:
    """Leads to the project's runs by name in its store. Completion has no time to find that by the settings."""
    return user_state_path("gpuladder") / "run-names" / f"{zlib.crc32(bytes(project.resolve())):08x}"


def _memory() -> Path:
    return user_config_path("gpuladder") / "project"
