"""Pulumi's CLI, for the commands that are no update."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpuladder.core.errors import GpuladderError, SettingsError
from gpuladder.engine.binary import find_engine

WRONG_PASSPHRASE = "Export the PULUMI_CONFIG_PASSPHRASE that the stack was made with."


def ask_pulumi(project: Path, *args: str) -> Any:
    return json.loads(run_pulumi(project, *args))


def run_pulumi(
    project: Path, *args: str, env: Mapping[str, str] | None = None, stdin: bytes = b"", seconds: float = 300
) -> bytes:
    try:
        result = subprocess.run(
            [find_engine(), *args, "--non-interactive"],
            cwd=project,
            capture_output=True,
            env=env,
            input=stdin,
            timeout=seconds,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise GpuladderError(f"The state backend did not answer `pulumi {args[0]}` in {seconds:.0f} s.") from None
    except OSError as error:
        raise SettingsError(f"Pulumi could not be started: {error}") from None
    if result.returncode:
        words = result.stderr.decode(errors="replace").strip()
        fix = f". {WRONG_PASSPHRASE}" if "incorrect passphrase" in words else ""
        raise SettingsError(f"`pulumi {' '.join(args)}` failed: {words}{fix}")
    return result.stdout
