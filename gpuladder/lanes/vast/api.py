"""Vast.ai's API. The status of a reply can mislead, so each is judged by its body."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from requests import Response

from gpuladder.core.caller import Caller
from gpuladder.core.errors import CloudError, CouldNotAskError, CredentialsError, OutcomeUnknownError
from gpuladder.lanes.vast.key import Key, find_key
from gpuladder.lanes.vast.pacing import Pacer
from gpuladder.lanes.vast.replies import (
    Charge,
    ChargePage,
    Instance,
    InstancePage,
    Offer,
    Offers,
    OneInstance,
    Outcome,
    Reply,
    User,
    Variables,
    printable,
)
from gpuladder.local.http import Http, ThrottledError

M = TypeVar("M", bound=BaseModel)
P = TypeVar("P", InstancePage, ChargePage)

BILLING_PAGE = "https://cloud.vast.ai/billing/"
ADD_CREDIT = f"Add credit at {BILLING_PAGE}, or leave vast out of `lanes`."
_NEW_KEY = "Make one at https://cloud.vast.ai/manage-keys/, and export it as VAST_API_KEY."
# The permission that a scoped key needs for each endpoint.
_PERMISSIONS = {
    "search": "misc",
    "list": "instance_read",
    "get": "instance_read",
    "charges": "billing_read",
    "user": "user_read",
    "variables": "user_read",
}


class RefusedError(CloudError):
    """Vast.ai has understood the request, and has not carried it out."""

    def __init__(self, status: int, words: str) -> None:
        super().__init__(f"Vast.ai refused (HTTP {status}): {words or 'it gave no reason'}")
        self.words = words.lower()

    @property
    def is_no_such_instance(self) -> bool:
        return any(code in self.words for code in ("no_such_instance", "not_found"))


class ForbiddenError(CredentialsError):
    """The key is good, but may not do this."""


class SearchQuotaError(CloudError):
    """Trying again is of no use before midnight."""


class Listing(Reply):
    instances: list[Instance]
    clock_offset: float


class AccountVariables(Reply):
    """The names of the account's variables, without their values."""

    names: list[str]
    holding_a_key: list[str]


class Api:
    def __init__(self, pace: float, caller: Caller) -> None:
        self.url = (os.environ.get("VAST_URL", "").strip() or "https://console.vast.ai").rstrip("/")
        self.http, self._pacer = Http("Vast.ai", caller), Pacer(self.url, pace, caller)
        self._found_key = find_key(os.environ)

    @property
    def key_digest(self) -> str:
        return hashlib.sha256(f"gpuladder {self._found_key and self._found_key.text}".encode()).hexdigest()[:16]

    def search(self, query: Mapping[str, Any]) -> list[Offer]:
        return self._call("search", "POST", "v0/bundles/", Offers, json=query).offers

    def create(self, offer_id: int, body: Mapping[str, Any]) -> Outcome:
        """It is sent again only after a 429. A reply that names an instance is returned, even if it says no success."""
        made = self._call("create", "PUT", f"v0/asks/{offer_id}/", Outcome, json=body)
        if made.new_contract is None:
            raise OutcomeUnknownError("Vast.ai's reply to a create named no instance")
        return made

    def listing(self) -> Listing:
        def ask() -> Listing:
            by_id = {"limit": "25", "order_by": '[{"col":"id","dir":"asc"}]'}
            instances = [
                it for page in self._pages("list", "v1/instances/", InstancePage, by_id) for it in page.instances
            ]
            return Listing(instances=instances, clock_offset=self.http.clock_offset or 0)

        return self._pacer.shared(f"list {self.key_digest}", Listing, ask)

    def instance(self, instance_id: str) -> Instance | None:
        try:
            return self._call("get", "GET", _path_of(instance_id), OneInstance, params={"owner": "me"}).instances
        except RefusedError as refusal:
            if refusal.is_no_such_instance:
                return None
            raise

    def change(self, instance_id: str, **fields: str) -> None:
        self._call("change", "PUT", _path_of(instance_id), Outcome, json=fields)

    def delete(self, instance_id: str) -> None:
        self._call("delete", "DELETE", _path_of(instance_id), Outcome)

    def attach_key(self, instance_id: str, public_key: str) -> None:
        try:
            self._call("key", "POST", f"{_path_of(instance_id)}ssh/", Outcome, json={"ssh_key": public_key})
        except RefusedError as refusal:
            if "already" not in refusal.words:
                raise

    def user(self) -> User:
        return self._pacer.shared(
            f"user {self.key_digest}",
            User,
            lambda: self._call("user", "GET", "v0/users/current/", User),
        )

    def variables(self) -> AccountVariables:
        def ask() -> AccountVariables:
            values = self._call("variables", "GET", "v0/secrets/", Variables).secrets
            # Vast.ai may mask the values, so a telling name counts too.
            keys = [
                it for it in values if self._key().text in str(values[it]) or re.search("(?i)vast.*(key|token)", it)
            ]
            return AccountVariables(names=[*map(printable, values)], holding_a_key=[*map(printable, keys)])

        return self._pacer.shared(f"variables {self.key_digest}", AccountVariables, ask)

    def charges(self, since: int, until: int) -> list[Charge]:
        filters = {"day": {"gte": since, "lte": until}, "type": {"in": ["instance"]}}
        params = {"select_filters": json.dumps(filters), "limit": "500"}
        return [charge for page in self._pages("charges", "v0/charges/", ChargePage, params) for charge in page.results]

    def _pages(self, endpoint: str, path: str, model: type[P], params: dict[str, str]) -> list[P]:
        pages = [self._call(endpoint, "GET", path, model, params=params)]
        while token := pages[-1].next_token:
            if token in (page.next_token for page in pages[:-1]):
                raise CouldNotAskError("Vast.ai sent the same page of a list twice")
            pages.append(self._call(endpoint, "GET", path, model, params=params | {"after_token": token}))
        return pages

    def _key(self) -> Key:
        if not (key := self._found_key):
            raise CredentialsError(f"There is no Vast.ai key in VAST_API_KEY or in its command's files. {_NEW_KEY}")
        if not re.fullmatch(r"[!-~]+", key.text):
            raise CredentialsError(f"The Vast.ai key in {key.source} has a space or another stray character in it.")
        return key

    def _call(self, endpoint: str, method: str, path: str, model: type[M], **more: Any) -> M:
        def once() -> M:
            key = self._key().text
            with self._pacer.turn(endpoint):
                try:
                    reply = self.http.send(method, f"{self.url}/api/{path}", key, allow_redirects=False, **more)
                except ThrottledError as throttled:
                    if "search_quota_exceeded" in throttled.body:
                        raise SearchQuotaError(
                            "Vast.ai's daily quota of searches is used up until midnight UTC. Machines that you "
                            "have are not affected, and Vast.ai's support can raise it."
                        ) from None
                    raise
            self._judge(endpoint, reply, more.get("json", {}).get("image_login", ""))
            return self.http.parse(model, reply.content)

        return self.http.retried(once, repeatable=endpoint != "create")

    def _judge(self, endpoint: str, reply: Response, login: str) -> None:
        """Raises unless the call has worked. `login` is a registry's, which a refusal might quote."""
        status, said, key = reply.status_code, Outcome(), self._key()
        with suppress(ValidationError):
            said = Outcome.model_validate_json(reply.content)
        if said.new_contract or (status == 200 and said.success is not False and not said.error):
            return
        words = ": ".join(it for it in (said.error, said.msg, said.message, said.detail) if it and isinstance(it, str))
        for secret in (key.text, *login.split()[3:4]):
            words = words.replace(secret, "[secret]")
        words = printable(words)
        lower = words.lower()
        if status >= 500 or status == 408:
            raise OutcomeUnknownError(f"Vast.ai failed (HTTP {status})")
        if "session expired" in lower:
            raise CredentialsError(f"The Vast.ai session in {key.source} has expired. Run `vastai tfa login`.")
        if "two factor" in lower:
            raise CredentialsError(
                f"Vast.ai asks for a second factor with the key in {key.source}. Run `vastai tfa login` and unset "
                "VAST_API_KEY, so that the session's key is used."
            )
        if "invalid user key" in lower or "requires login" in lower or (status == 404 and "auth_error" in lower):
            raise CredentialsError(
                f"Vast.ai does not accept the key in {key.source}: it is wrong or revoked. {_NEW_KEY}"
            )
        if status in (401, 403) and words and "invalid_args" not in lower:
            needed = _PERMISSIONS.get(endpoint, "instance_write")
            raise ForbiddenError(
                f"The Vast.ai key in {key.source} lacks the permission `{needed}` ({words}). {_NEW_KEY}"
            )
        if status == 401:
            raise CredentialsError(f"Vast.ai does not accept the key in {key.source} (HTTP 401). {_NEW_KEY}")
        if "insufficient_credit" in lower:
            raise CloudError(f"The Vast.ai account has too little credit. {ADD_CREDIT}")
        if status == 410 and "no_such_ask" not in lower:
            raise CloudError(
                f"Vast.ai has retired the endpoint that gpuladder calls for `{endpoint}` (HTTP 410). Upgrade "
                "gpuladder. Until then, see what bills at https://cloud.vast.ai/instances/."
            )
        if not words and status != 200:
            # Not the API's own answer, but that of a proxy or a firewall.
            raise CouldNotAskError(f"Vast.ai answered HTTP {status}, with no reason")
        raise RefusedError(status, words)


def _path_of(instance_id: str) -> str:
    return f"v0/instances/{int(instance_id)}/"
