"""The few Compute Engine calls that we make, and the operations that they start."""

import os
import uuid
from collections.abc import Iterator
from typing import Any, TypeVar

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from gpuladder.core.caller import Caller, poll
from gpuladder.core.errors import (
    AbandonedError,
    CloudError,
    CouldNotAskError,
    CredentialsError,
    GpuladderError,
    OutcomeUnknownError,
)
from gpuladder.core.records import Record, Rung
from gpuladder.lanes.gcp.refusals import (
    TOO_FEW,
    Fault,
    NameTakenError,
    OperationRateLimitError,
    TokenRefusedError,
    refusal,
)
from gpuladder.local.google_login import Tokens
from gpuladder.local.http import Http, M

OPERATION_SECONDS = 600
# Google's `wait` call blocks for up to two minutes. A shorter timeout lets us show progress and notice a cancellation.
_WAIT_SECONDS = 15
_RATE_LIMIT_TRIES = 4


class _Faults(Record):
    message: str = ""
    errors: list[Fault] = []


class _Failure(Record):
    error: _Faults


class _Operation(Record):
    name: str
    status: str
    error: _Faults | None = None
    http_error_status_code: int = 400


class Page(Record):
    # Required, so that a stray `{}` is never read as "no machines".
    kind: str
    next_page_token: str = ""
    unreachables: list[str] = []


P = TypeVar("P", bound=Page)


class Compute:
    def __init__(self, project: str, caller: Caller, tokens: Tokens | None = None) -> None:
        base = os.environ.get("GOOGLE_COMPUTE_CUSTOM_ENDPOINT") or "https://compute.googleapis.com/compute/v1/"
        self._base = f"{base.rstrip('/')}/projects/{project}"
        self._caller = caller
        self._http = Http("GCP", caller)
        self._tokens = tokens or Tokens()

    @property
    def clock_offset(self) -> float | None:
        return self._http.clock_offset

    def get(self, model: type[M], path: str, **params: str) -> M:
        return self._http.retried(lambda: self._once(model, "GET", path, params=params))

    def change(
        self,
        method: str,
        path: str,
        body: dict[str, Any] | None = None,
        *,
        rung: Rung | None = None,
        seconds: float = OPERATION_SECONDS,
        **params: str,
    ) -> None:
        """Runs one operation to its end. With a rung, a lack of capacity reads as TryElsewhereError."""
        retrying = Retrying(
            retry=retry_if_exception_type(OperationRateLimitError),
            stop=stop_after_attempt(_RATE_LIMIT_TRIES),
            wait=wait_exponential(multiplier=2),
            sleep=self._slow_down,
            reraise=True,
        )
        try:
            # Google would answer a repeated request id with the operation that has failed.
            retrying(
                lambda: self._operate(method, path, body, rung, seconds, params | {"requestId": str(uuid.uuid4())})
            )
        except OperationRateLimitError as error:
            raise CouldNotAskError(str(error)) from None

    def _slow_down(self, seconds: float) -> None:
        self._caller.reporter.detail(f"GCP asks us to slow down; trying again in {seconds:.0f} s")
        self._caller.sleep(seconds)

    def _operate(
        self,
        method: str,
        path: str,
        body: dict[str, Any] | None,
        rung: Rung | None,
        seconds: float,
        params: dict[str, str],
    ) -> None:
        parts = path.split("/")
        scope, zone = "global" if parts[0] == "global" else "/".join(parts[:2]), parts[1] if parts[0] == "zones" else ""
        unanswered = False

        def send() -> _Operation:
            # Google ignores a repeat of one request id, so this is safe to send again.
            nonlocal unanswered
            try:
                return self._once(_Operation, method, path, rung, zone, json=body, params=params)
            except OutcomeUnknownError:
                unanswered = True
                raise

        try:
            operation = self._http.retried(send)
        except GpuladderError as error:
            # An earlier try went unanswered and may have taken effect, whatever the last one was told.
            if unanswered and not isinstance(error, AbandonedError | NameTakenError):
                raise OutcomeUnknownError(str(error)) from None
            raise
        operation = self._finished(operation, scope, seconds)
        if operation.error:
            # A bulk insert gives its summary first, and the cause after it, if at all.
            fault = min(operation.error.errors, key=lambda it: it.code == TOO_FEW, default=Fault(code="UNKNOWN"))
            raise refusal(fault, operation.http_error_status_code, rung, zone)

    def _finished(self, operation: _Operation, scope: str, seconds: float) -> _Operation:
        path = f"{scope}/operations/{operation.name}/wait"
        reason = "it is still pending"
        for _ in poll(self._caller, "a GCP operation", seconds, every=0.25):
            if operation.status != "DONE":
                try:
                    operation = self._once(_Operation, "POST", path, seconds=_WAIT_SECONDS)
                except CouldNotAskError as error:
                    reason = str(error)
                    self._caller.sleep(1)
                except (CloudError, CredentialsError) as error:
                    raise OutcomeUnknownError(f"could not follow a GCP operation: {error}") from None
            if operation.status == "DONE":
                return operation
        raise OutcomeUnknownError(f"a GCP operation did not end in {seconds:.0f} s: {reason}")

    def _once(self, model: type[M], method: str, path: str, rung: Rung | None = None, zone: str = "", **more: Any) -> M:
        def send(token: str) -> M:
            reply = self._http.send(method, f"{self._base}/{path}".rstrip("/"), token, **more)
            if reply.ok:
                return self._http.parse(model, reply.content)
            try:
                failure = self._http.parse(_Failure, reply.content).error
            except OutcomeUnknownError:
                failure = _Faults(message=f"HTTP {reply.status_code}")
            raise refusal(
                failure.errors[0] if failure.errors else Fault(message=failure.message),
                reply.status_code,
                rung,
                zone,
            )

        try:
            return send(self._tokens.get())
        except TokenRefusedError:
            return send(self._tokens.get(fresh=True))


def pages(compute: Compute, model: type[P], path: str, **params: str) -> Iterator[P]:
    page = compute.get(model, path, **params)
    yield page
    while page.next_page_token:
        page = compute.get(model, path, pageToken=page.next_page_token, **params)
        yield page
