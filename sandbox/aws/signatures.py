"""Checking a request's Signature Version 4."""

import hashlib
import hmac
import re
from dataclasses import dataclass
from datetime import datetime

from aiohttp import web

from sandbox.aws.profiles import KEYS, Key
from sandbox.aws.wire import SERVICES, recorded

_HEADER = re.compile(
    rf"AWS4-HMAC-SHA256 Credential=([^/]*)/(\d{{8}})/([^/]+)/({'|'.join(SERVICES)})/aws4_request,"
    r" ?SignedHeaders=([^,]+), ?Signature=(\w+)"
)
_VALID_SECONDS = 15 * 60


@dataclass(frozen=True)
class Signature:
    key_id: str
    day: str
    region: str
    service: str
    signed_headers: str
    value: str

    @classmethod
    def of(cls, request: web.Request) -> "Signature | None":
        found = _HEADER.fullmatch(request.headers.get("Authorization", ""))
        return cls(*found.groups()) if found else None

    def verify(self, request: web.Request, body: bytes, now: float) -> Key:
        key = KEYS.get(self.key_id)
        if not key or request.headers.get("X-Amz-Security-Token") != key.token:
            raise recorded("bad_key", self.service)
        if not hmac.compare_digest(self.value, self._expected(request, body, key)):
            raise recorded("bad_signature", self.service)
        if key.expired:
            raise recorded("expired", self.service)
        if abs(datetime.fromisoformat(request.headers["X-Amz-Date"]).timestamp() - now) > _VALID_SECONDS:
            raise recorded("clock_skew", self.service)
        return key

    def _expected(self, request: web.Request, body: bytes, key: Key) -> str:
        names = self.signed_headers.split(";")
        headers = "".join(f"{name}:{' '.join(request.headers.get(name, '').split())}\n" for name in names)
        canonical = [request.method, request.path, "", headers, self.signed_headers, hashlib.sha256(body).hexdigest()]
        scope = [self.day, self.region, self.service, "aws4_request"]
        digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
        to_sign = "\n".join(["AWS4-HMAC-SHA256", request.headers.get("X-Amz-Date", ""), "/".join(scope), digest])
        result = f"AWS4{key.secret}".encode()
        for part in (*scope, to_sign):
            result = hmac.digest(result, part.encode(), "sha256")
        return result.hex()
