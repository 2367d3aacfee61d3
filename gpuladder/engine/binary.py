"""Finding the Pulumi CLI, or getting one."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from gpuladder.core.errors import SettingsError

_INSTALL = "Install it from https://www.pulumi.com/docs/install/ and put it on PATH."


@cache
def find_engine() -> Path:
    """On PATH; else from conda-forge where there is a conda; else from Pulumi itself. Both are kept in a cache."""
    if found := shutil.which("pulumi"):
        return Path(found).resolve()
    root = user_cache_path("gpuladder") / "engine"
    if not (root / "installed").exists():
        from filelock import FileLock

        root.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(root.with_suffix(".lock"), timeout=1200):
            if not (root / "installed").exists():
                _install(root)
    return root / "bin" / "pulumi"


def put_engine_on_path() -> None:
    """Last on PATH, since a conda environment brings a python3 that must not shadow the project's."""
    if not shutil.which("pulumi"):
        os.environ["PATH"] += f"{os.pathsep}{find_engine().parent}"


def _install(root: Path) -> None:
    print(f"Installing the Pulumi CLI into {root}", file=sys.stderr)
    shutil.rmtree(root, ignore_errors=True)
    if conda := shutil.which("micromamba") or shutil.which("conda"):
        command = [conda, "create", "-qy", "-p", str(root), "--override-channels", "-c", "conda-forge"]
        if subprocess.run([*command, "pulumi-core", "pulumi-sdk-python"], stdout=sys.stderr, check=False).returncode:
            raise SettingsError(f"{Path(conda).name} could not install the Pulumi CLI. {_INSTALL}")
    else:
        from pulumi.automation import PulumiCommand

        try:
            PulumiCommand.install(root=str(root))
        except (OSError, subprocess.SubprocessError) as error:
            raise SettingsError(f"The Pulumi CLI could not be downloaded ({error}). {_INSTALL}") from None
    (root / "installed").touch()


if __name__ == "__main__":
    print(find_engine())
