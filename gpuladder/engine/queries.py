"""Pulumi's CLI, for the commands that are no update."""

import json
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpuladder.core.errors import CredentialsError, GpuladderError, SettingsError
from gpuladder.engine.binary import find_engine
from gpuladder.local.projects import passphrase_variables

WRONG_PASSPHRASE = "Export the PULUMI_CONFIG_PASSPHRASE that the stack was made with."
# How a state backend, or a cloud's plugin, says that it does not take a credential.
_REFUSAL = re.compile(
    r"\b(Error|StatusCode:|status code:) 40[13]\b|\[40[13]\]|AccessDenied|InvalidAccessKeyId|SignatureDoesNotMatch"
    r"|ExpiredToken|code=PermissionDenied|invalid access token|invalid_grant"
)


def is_refusal(words: str) -> bool:
    return bool(_REFUSAL.search(words))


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
            env=env or os.environ | passphrase_variables(project),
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
        raise (CredentialsError if is_refusal(words) else SettingsError)(
            f"`pulumi {' '.join(args)}` failed: {words}{fix}"
        )
    return result.stdout


def passphrase_of(project: Path) -> str:
    """The one that Pulumi would use."""
    if (given := (os.environ | passphrase_variables(project)).get("PULUMI_CONFIG_PASSPHRASE")) is not None:
        return given
    if not (path := os.environ.get("PULUMI_CONFIG_PASSPHRASE_FILE")):
        raise SettingsError("This backend encrypts secrets with a passphrase. Export PULUMI_CONFIG_PASSPHRASE.")
    try:
        return os.fsdecode(Path(path).read_bytes()).strip()
    except OSError as error:
        raise SettingsError(f"PULUMI_CONFIG_PASSPHRASE_FILE ({path}) cannot be read: {error.strerror}.") from None
