"""Whether the user has chosen where state is kept.

From 3.243, a Pulumi CLI that has no login and finds itself run by a coding agent signs up a temporary Pulumi Cloud
account. When that expires the state goes with it, and nothing could then find or end the machines.
"""

import json
import os
from pathlib import Path
from typing import Any

from gpuladder.config.settings_file import project_outline
from gpuladder.core.errors import SettingsError

_FIX = "Run `pulumi login`, or `pulumi login --local`, or set PULUMI_BACKEND_URL."


def require_login(project: Path) -> None:
    """Call it before starting the CLI, since even `pulumi whoami` would sign up."""
    if not has_login(project):
        raise SettingsError(f"Pulumi is not logged in to a state backend. {_FIX}")


def refuse_temporary_account(project: Path) -> None:
    """Stops the program if plain `pulumi up` has already signed up for such an account."""
    folder = Path(os.environ.get("PULUMI_TEST_AGENT_PULUMI_DIR") or "/tmp/.pulumi")
    if os.access(folder / "credentials.json", os.R_OK) and not has_login(project):
        raise SettingsError(
            "This stack is in a temporary Pulumi Cloud account, which will expire while its machine still bills. "
            f"{_FIX}"
        )


def backend_url(project: Path) -> str:
    """The backend that the CLI would choose, for when the CLI cannot be asked."""
    backend = project_outline(project).get("backend")
    named = backend.get("url") if isinstance(backend, dict) else None
    return str(os.environ.get("PULUMI_BACKEND_URL") or named or _stored().get("current") or "https://api.pulumi.com")


def folder_of_backend(project: Path, url: str) -> Path:
    return project / Path(url.removeprefix("file://").partition("?")[0]).expanduser()


def _stored() -> dict[str, Any]:
    home = os.environ.get("PULUMI_CREDENTIALS_PATH") or os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi"
    try:
        return dict(json.loads(Path(home, "credentials.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def has_login(project: Path) -> bool:
    stored = _stored()
    # The first is a login that Pulumi has encrypted.
    if "$pulumiSecureStore" in stored or os.environ.get("PULUMI_ACCESS_TOKEN"):
        return True
    url = backend_url(project)
    if not url.startswith(("https://", "http://")):
        return True
    accounts = {*(stored.get("accessTokens") or ()), *(stored.get("accounts") or ())}
    return _api_of(url) in map(_api_of, accounts)


def _api_of(url: str) -> str:
    """People name Pulumi Cloud by its console's address as well as by its API's."""
    return url.rstrip("/").replace("://app.", "://api.")
