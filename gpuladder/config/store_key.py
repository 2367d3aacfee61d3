"""The key to `results`. It goes to the machine, so it is only ever one that the user has chosen for that."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from gpuladder.core.errors import CredentialsError, SettingsError
from gpuladder.core.results_url import service_account_of

# By obstore's name for an option: our variable for it, and the usual one, which counts only in the .env.
_S3_KEY = {
    "access_key_id": ("GPULADDER_RESULTS_ACCESS_KEY_ID", "AWS_ACCESS_KEY_ID"),
    "secret_access_key": ("GPULADDER_RESULTS_SECRET_ACCESS_KEY", "AWS_SECRET_ACCESS_KEY"),
    "token": ("GPULADDER_RESULTS_SESSION_TOKEN", "AWS_SESSION_TOKEN"),
}
_S3_PLACE = {"endpoint": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"), "region": ("AWS_REGION", "AWS_DEFAULT_REGION")}
GOOGLE_KEY = "GPULADDER_RESULTS_GOOGLE_KEY"
# The prefixes of the variables by which Pulumi reaches a state in a bucket.
BACKEND_VARIABLES = ("AWS_", "GOOGLE_")
# The supervisor gets these, and the command does not.
STORE_CREDENTIALS = (*(ours for ours, _ in _S3_KEY.values()), GOOGLE_KEY)


def store_options(url: str, env_file: Mapping[str, str], environ: Mapping[str, str], project: Path) -> dict[str, str]:
    """The environment's own AWS_* and GOOGLE_* are never used: they may open the state backend, or a whole account."""
    parts = urlsplit(url)
    chosen = _filled(env_file) | _filled({name: environ.get(name, "") for name in STORE_CREDENTIALS})
    if parts.scheme == "file":
        return {}
    if parts.scheme == "gs":
        options = {} if service_account_of(url) else _google_key(chosen, project)
    else:
        options = _s3_key(chosen, url)
    options |= dict(parse_qsl(parts.query))
    if "endpoint" in options:
        given = options["endpoint"].rstrip("/")
        options["endpoint"] = given if "://" in given else f"https://{given}"
        if urlsplit(options["endpoint"]).scheme not in ("http", "https"):
            raise SettingsError(f"The endpoint of `results` is {given!r}. Write https://HOST or http://HOST:PORT.")
    return options


def _filled(values: Mapping[str, str]) -> dict[str, str]:
    return {name: value.strip() for name, value in values.items() if value.strip()}


def _s3_key(chosen: Mapping[str, str], url: str) -> dict[str, str]:
    column = 0 if any(ours in chosen for ours, _ in _S3_KEY.values()) else 1
    key = {option: chosen[names[column]] for option, names in _S3_KEY.items() if names[column] in chosen}
    if not key.keys() >= {"access_key_id", "secret_access_key"}:
        raise CredentialsError(
            f"`results` is {url}, and has no key. Put AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the .env, or "
            f"export {' and '.join(STORE_CREDENTIALS[:2])}. It goes to the machine, so make one for this bucket alone; "
            "the AWS variables of your shell are never used."
        )
    places = {option: [chosen[name] for name in names if name in chosen] for option, names in _S3_PLACE.items()}
    return key | {option: values[0] for option, values in places.items() if values}


def _google_key(chosen: Mapping[str, str], project: Path) -> dict[str, str]:
    value, fault = chosen.get(GOOGLE_KEY, ""), "it has no `private_key` or no `client_email`"
    try:
        path = project / os.path.expanduser(value)  # noqa: PTH111 (it never raises)
        key = json.loads(value if value.startswith("{") else path.read_bytes())
        if isinstance(key, dict) and key.get("private_key") and key.get("client_email"):
            return {"service_account_key": json.dumps(key)}
    except OSError as error:
        # Its text would quote the value, which may be a key in some other form.
        fault = f"that file cannot be read ({error.strerror})" if value else "it is not set"
    except ValueError as error:
        fault = f"it is not valid JSON ({error})"
    raise CredentialsError(
        f"`results` is on gs://, so {GOOGLE_KEY} must be a service account's key in JSON, or the path of one, but "
        f"{fault}. It goes to the machine, so make one for this bucket alone. Where such keys are forbidden, add "
        "`?serviceAccount=EMAIL` to `results`, and a GCP VM acts as that account with no key."
    )
