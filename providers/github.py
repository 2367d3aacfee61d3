"""GitHub's API, for deploy keys."""

import os
from typing import Any

import requests
from pydantic import BaseModel, RootModel

from ladder.envfile import token_in
from ladder.errors import CloudError, CouldNotAskError, CredentialsError
from ladder.lane import Clock
from ladder.repo import parse_repo
from providers.http import Http, M

_PAGE = 100


class _Key(BaseModel):
    id: int
    title: str = ""
    key: str


class _Keys(RootModel[list[_Key]]):
    pass


class _Repository(BaseModel):
    ssh_url: str


class _Meta(BaseModel):
    ssh_keys: list[str]


class GitHub:
    def __init__(self, repo: str, clock: Clock) -> None:
        self._slug = parse_repo(repo).slug
        self._base = os.environ.get("GITHUB_API_URL", "https://api.github.com").rstrip("/")
        self._http = Http("GitHub", clock)
        self._token = token_in(os.environ)
        if not self._token:
            raise CredentialsError(
                f"`repoAuth: deploy-key` needs a token that may administer {self._slug}: export GITHUB_TOKEN."
            )

    def ssh_url(self) -> str:
        return self._read(_Repository, f"/repos/{self._slug}").ssh_url

    def host_keys(self) -> list[str]:
        return self._read(_Meta, "/meta").ssh_keys

    def keys(self, token: str) -> list[_Key]:
        """The keys of one lease."""
        found: list[_Key] = []
        for page in range(1, 100):
            keys = self._read(_Keys, f"/repos/{self._slug}/keys", per_page=_PAGE, page=page).root
            found += (key for key in keys if key.title.endswith(f" {token}"))
            if len(keys) < _PAGE:
                break
        return found

    def register(self, stack: str, token: str, public_key: str) -> None:
        def once() -> None:
            if not any(key.key.split()[:2] == public_key.split()[:2] for key in self.keys(token)):
                body = {"title": f"gpuladder {stack} {token}", "key": public_key, "read_only": False}
                self._send("POST", f"/repos/{self._slug}/keys", json=body)

        self._http.retried(once)

    def revoke(self, token: str, public_key: str | None = None) -> None:
        def once() -> None:
            for key in self.keys(token):
                if public_key is None or key.key.split()[:2] == public_key.split()[:2]:
                    self._send("DELETE", f"/repos/{self._slug}/keys/{key.id}")

        self._http.retried(once)

    def _read(self, model: type[M], path: str, **params: int) -> M:
        return self._http.retried(lambda: self._http.parse(model, self._send("GET", path, params=params).content))

    def _send(self, method: str, path: str, **more: Any) -> requests.Response:
        reply = self._http.send(method, self._base + path, self._token, **more)
        answer = f"GitHub answered HTTP {reply.status_code} to {method} {path}"
        if reply.ok or (method, reply.status_code) == ("DELETE", 404):
            return reply
        if reply.status_code in (401, 403, 404):
            raise CredentialsError(f"{answer}. GITHUB_TOKEN must be allowed to administer {self._slug}.")
        raise (CouldNotAskError(answer) if reply.status_code >= 500 else CloudError(f"{answer}: {reply.text[:300]}"))
