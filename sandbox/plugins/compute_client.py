"""Calls to Compute, made as terraform-provider-google makes them."""

import http.client
import json
import os
import time
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

from sandbox.plugins.protocol import PluginError, Properties

_USER_AGENT = "Pulumi/3.0 (GPN:Pulumi; https://www.pulumi.com) pulumi-gcp/10.2.0"
_PROJECT_VARIABLES = ("GOOGLE_PROJECT", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT")
_KEY_VARIABLES = (
    *("GOOGLE_CREDENTIALS", "GOOGLE_CLOUD_KEYFILE_JSON", "GCLOUD_KEYFILE_JSON"),
    "GOOGLE_APPLICATION_CREDENTIALS",
)
_ATTEMPTS = 4


class NotFound(PluginError):
    pass


def _first_set(*variables: str) -> str | None:
    return next((os.environ[name] for name in variables if os.environ.get(name)), None)


class ComputeClient:
    def __init__(self, config: dict[str, str]) -> None:
        self.project = config.get("project") or _first_set(*_PROJECT_VARIABLES)
        endpoint = config.get("computeCustomEndpoint") or _first_set("GOOGLE_COMPUTE_CUSTOM_ENDPOINT")
        if not endpoint:
            raise PluginError("the sandbox's gcp plugin needs GOOGLE_COMPUTE_CUSTOM_ENDPOINT")
        self._endpoint = urlsplit(endpoint)
        self._token = _access_token(config)

    def get(self, path: str) -> Properties:
        return self._call("GET", path, None)

    def change(self, method: str, path: str, body: Properties | None = None) -> None:
        operation = self._call(method, path, body)
        while operation["status"] != "DONE":
            time.sleep(0.03)
            operation = self.get(operation["selfLink"].partition("/compute/v1/")[2])
        if "error" in operation:
            raise PluginError(f"Error waiting for operation: {operation['error']['errors'][0]['message']}")

    def _call(self, method: str, path: str, body: Properties | None) -> Properties:
        """Passing failures are retried, with no requestId: a lost insert comes back as a conflict."""
        for attempt in range(_ATTEMPTS):
            time.sleep(0.2 * attempt)
            try:
                status, text = self._send(method, path, body)
            except (OSError, http.client.HTTPException) as error:
                problem = f"{method} {path}: {error}"
                continue
            if status == 200:
                try:
                    return dict(json.loads(text))
                except ValueError:
                    raise PluginError(f"{method} {path}: unexpected end of JSON input") from None
            problem = f"googleapi: Error {status}: {_message(text)}"
            if status == 404:
                raise NotFound(problem)
            if status not in (429, 500, 502, 503) and "rateLimitExceeded" not in text:
                break
        raise PluginError(problem)

    def _send(self, method: str, path: str, body: Properties | None) -> tuple[int, str]:
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": "application/json",
            "User-Agent": _USER_AGENT,
        }
        connection = http.client.HTTPConnection(self._endpoint.netloc, timeout=120)
        try:
            connection.request(
                method, f"{self._endpoint.path}{path}?alt=json", json.dumps(body) if body else None, headers
            )
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()


def _message(text: str) -> str:
    try:
        return str(json.loads(text)["error"]["message"])
    except (ValueError, KeyError, TypeError):
        return text


def _access_token(config: dict[str, str]) -> str:
    if "accessToken" in config:
        return config["accessToken"]
    if "credentials" not in config and (token := _first_set("GOOGLE_OAUTH_ACCESS_TOKEN")):
        return token
    if not (key := config.get("credentials") or _first_set(*_KEY_VARIABLES)):
        raise PluginError("failed to load application credentials: could not find default credentials")
    # Imported here because a token needs none of it.
    from google.auth.exceptions import GoogleAuthError
    from google.auth.transport.requests import Request
    from google.oauth2.service_account import Credentials

    try:
        info = json.loads(key if key.lstrip().startswith("{") else Path(key).read_text())
        scopes = ["https://www.googleapis.com/auth/cloud-platform"]
        credentials = cast(Any, Credentials).from_service_account_info(info, scopes=scopes)
        credentials.refresh(Request())
    except (OSError, ValueError, GoogleAuthError) as error:
        raise PluginError(f"unable to use the credentials: {type(error).__name__}") from None
    return str(credentials.token)
