"""One call through botocore, with every way in which it can fail turned into an error of ours."""

import threading
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from botocore import exceptions, xform_name
from botocore.parsers import ResponseParserError

from gpuladder.core.caller import Caller
from gpuladder.core.errors import CouldNotAskError, CredentialsError, GpuladderError, OutcomeUnknownError
from gpuladder.core.expiry import clock_offset
from gpuladder.lanes.aws.pacing import wait_for_turn
from gpuladder.lanes.aws.refusals import Call, refusal
from gpuladder.lanes.aws.session import ProfileSession
from gpuladder.local.proxies import proxy_hint

_NEVER_SENT = (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError, exceptions.ProxyConnectionError)
_NO_ANSWER = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)
_SSO = (exceptions.SSOError, exceptions.TokenRetrievalError)


class Transport:
    def __init__(self, caller: Caller) -> None:
        # Seconds to add to this computer's time to get AWS's. None until it has answered.
        self.clock_offset: float | None = None
        self._caller, self._clock = caller, caller.clock
        self._session: ProfileSession | None = None
        self._clients: dict[tuple[str, str], Any] = {}
        # A client may be shared between threads, but a session may not.
        self._lock = threading.Lock()

    def send(self, call: Call, parameters: dict[str, Any]) -> dict[str, Any]:
        client = self._client(call)
        wait_for_turn(call, self._caller)
        sent = self._clock.now()
        try:
            reply: dict[str, Any] = getattr(client, xform_name(call.action))(**parameters)
        except exceptions.ClientError as error:
            metadata, told = error.response.get("ResponseMetadata", {}), error.response.get("Error", {})
            self._set_clock(sent, dict(metadata))
            # It may be botocore's own call, for a role or an SSO login.
            failed = Call(call.profile, call.region, call.service, error.operation_name)
            code, message, status = told.get("Code") or "", told.get("Message") or "", metadata.get("HTTPStatusCode", 0)
            raise refusal(failed, code, message, status, self.clock_offset or 0) from None
        except exceptions.ParamValidationError:
            raise
        except (exceptions.BotoCoreError, RuntimeError) as error:
            # The second is for a key that is still expired after botocore has renewed it.
            raise _failure(call, error) from None
        except (ResponseParserError, ValueError, KeyError):
            raise OutcomeUnknownError(f"AWS sent a malformed reply to {call.action} in {call.region}") from None
        self._set_clock(sent, reply["ResponseMetadata"])
        return reply

    def _client(self, call: Call) -> Any:
        with self._lock:
            if (key := (call.service, call.region)) not in self._clients:
                try:
                    self._session = self._session or ProfileSession(call.profile, call.region)
                    self._clients[key] = self._session.create_client(call.service, region_name=call.region)
                except (exceptions.BotoCoreError, ValueError, OSError) as error:
                    raise _failure(call, error) from None
            return self._clients[key]

    def _set_clock(self, sent: float, metadata: dict[str, Any]) -> None:
        told = parsedate_tz(metadata.get("HTTPHeaders", {}).get("date"))
        self.clock_offset = clock_offset(sent, self._clock.now(), mktime_tz(told)) if told else self.clock_offset or 0


def _failure(call: Call, error: Exception) -> GpuladderError:
    if isinstance(error, _NO_ANSWER):
        kind = CouldNotAskError if isinstance(error, _NEVER_SENT) else OutcomeUnknownError
        hint = proxy_hint(getattr(error, "kwargs", {}).get("endpoint_url", ""))
        return kind(f"AWS did not answer in {call.region} ({type(error).__name__}{hint})")
    if isinstance(error, _SSO):
        return CredentialsError(f"The SSO login of {call.whose} has expired, or was never made. Run {call.sso_login}.")
    if isinstance(error, exceptions.ProfileNotFound):
        return CredentialsError(
            f"There is no AWS profile {error.kwargs['profile']} in ~/.aws/config or ~/.aws/credentials. Make it with "
            "`aws configure` or `aws configure sso`, or change `awsProfile`."
        )
    if isinstance(error, exceptions.NoCredentialsError):
        return CredentialsError(f"There is no AWS key in {call.whose}. Put one there, or change `awsProfile`.")
    return CredentialsError(f"The AWS set-up of {call.whose} cannot be used: {error}")
