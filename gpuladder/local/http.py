"""The HTTP client for all APIs: our User-Agent, timeouts, and retries only where they are safe."""

import random
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz
from typing import Any, TypeVar

import requests
from pydantic import BaseModel, ValidationError
from tenacity import RetryCallState, Retrying, retry_if_exception

from gpuladder.core.caller import Caller
from gpuladder.core.errors import CouldNotAskError, OutcomeUnknownError
from gpuladder.core.expiry import clock_offset
from gpuladder.local.proxies import is_loopback, proxy_hint

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

# Cloudflare, which stands in front of some clouds' APIs, blocks the default names of HTTP libraries.
USER_AGENT = "gpuladder/1"
CONNECT_SECONDS = 5
REPLY_SECONDS = 60
TRIES = 4
THROTTLED_TRIES = 6
MAX_RETRY_AFTER = 120


class ThrottledError(CouldNotAskError):
    """The server rate-limited the request without acting on it, so even a create may be sent again."""

    def __init__(self, message: str, reply: requests.Response | None = None) -> None:
        super().__init__(message)
        # For a client to tell one limit from another. It is never shown.
        self.body = reply.text if reply is not None else ""
        after = reply.headers.get("Retry-After", "") if reply is not None else ""
        self.retry_after = int(after) if after.isdecimal() else None


class Session(requests.Session):
    """Uses the environment's proxies for everything but loopback."""

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        named = {} if is_loopback(request.url or "") else options.get("proxies") or {}
        # Desktop settings write socks:// for what requests knows as socks5h://.
        options["proxies"] = {scheme: url.replace("socks://", "socks5h://") for scheme, url in named.items()}
        return super().send(request, **options)


class Http:
    def __init__(self, service: str, caller: Caller) -> None:
        self.service = service
        self._caller = caller
        # Seconds to add to this computer's time to get the service's. None until it has answered.
        self.clock_offset: float | None = None
        self._session = Session()
        self._session.headers["User-Agent"] = USER_AGENT

    def send(self, method: str, url: str, token: str, seconds: float = REPLY_SECONDS, **more: Any) -> requests.Response:
        def bearer(request: requests.PreparedRequest) -> requests.PreparedRequest:
            # Given as `auth`, because requests lets ~/.netrc override a plain header.
            request.headers["Authorization"] = f"Bearer {token}"
            return request

        sent = self._caller.clock.now()
        try:
            reply = self._session.request(method, url, auth=bearer, timeout=(CONNECT_SECONDS, seconds), **more)
        except (requests.RequestException, ValueError) as error:
            # Only the exception's class is shown, because its text can quote the Authorization header.
            raise OutcomeUnknownError(
                f"{self.service} did not answer ({type(error).__name__}{proxy_hint(url)})"
            ) from None
        server_date = parsedate_tz(reply.headers.get("Date"))
        self.clock_offset = (
            clock_offset(sent, self._caller.clock.now(), mktime_tz(server_date))
            if server_date
            else self.clock_offset or 0
        )
        if reply.status_code == 429:
            raise ThrottledError(f"{self.service} is limiting our rate (HTTP 429)", reply)
        return reply

    def parse(self, model: type[M], body: bytes | object) -> M:
        try:
            return model.model_validate_json(body) if isinstance(body, bytes) else model.model_validate(body)
        except ValidationError as error:
            # A reply can hold other people's secrets, so the message never quotes it.
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"])) or "the body"
            raise OutcomeUnknownError(f"{self.service} sent a malformed reply ({where}: {fault['type']})") from None

    def retried(self, call: Callable[[], T], *, repeatable: bool = True) -> T:
        kind = CouldNotAskError if repeatable else ThrottledError
        return Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, kind)),
            stop=_should_stop,
            wait=_seconds_before_retry,
            sleep=self._sleep,
            reraise=True,
        )(call)

    def _sleep(self, seconds: float) -> None:
        if seconds >= 2:
            self._caller.reporter.detail(f"A call to {self.service} failed; trying again in {seconds:.0f} s")
        self._caller.sleep(seconds)


def _throttle(state: RetryCallState) -> ThrottledError | None:
    error = state.outcome.exception() if state.outcome else None
    return error if isinstance(error, ThrottledError) else None


def _should_stop(state: RetryCallState) -> bool:
    if throttle := _throttle(state):
        return state.attempt_number >= THROTTLED_TRIES or (throttle.retry_after or 0) > MAX_RETRY_AFTER
    return state.attempt_number >= TRIES


def _seconds_before_retry(state: RetryCallState) -> float:
    throttle = _throttle(state)
    if throttle and throttle.retry_after is not None:
        return throttle.retry_after
    return (1 if throttle else 0.3) * 2.0 ** (state.attempt_number - 1) * random.uniform(0.7, 1)
