"""The calls of one profile to any region: retried where that is safe, paced, paged and parsed."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_pascal

from gpuladder.core.caller import Caller
from gpuladder.core.errors import CouldNotAskError, CredentialsError, OutcomeUnknownError
from gpuladder.lanes.aws.refusals import BadKeyError, Call
from gpuladder.local.http import Http

if TYPE_CHECKING:
    from gpuladder.lanes.aws.transport import Transport

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

# Every account has these. Any later region must be enabled first.
_ALWAYS_ENABLED = (
    *("us-east-1", "us-east-2", "us-west-1", "us-west-2", "ca-central-1", "sa-east-1", "ap-south-1"),
    *("eu-west-1", "eu-west-2", "eu-west-3", "eu-central-1", "eu-north-1"),
    *("ap-northeast-1", "ap-northeast-2", "ap-northeast-3", "ap-southeast-1", "ap-southeast-2"),
)
_OWN_PARTITIONS = ("us-gov-", "cn-", "eusc-")
_MAX_PAGES = 200


class Reply(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=to_pascal, defer_build=True, hide_input_in_errors=True)


class _Identity(Reply):
    account: str


class Account:
    def __init__(self, profile: str, caller: Caller) -> None:
        self.profile, self.caller = profile, caller
        self._http = Http("AWS", caller)
        self._transport: Transport | None = None
        self._answers: dict[Hashable, Future[Any]] = {}
        self._lock = threading.Lock()

    def call(self, region: str, action: str, service: str = "ec2", **parameters: Any) -> dict[str, Any]:
        """For a call that may be sent twice."""
        try:
            return self._http.retried(partial(self._send, Call(self.profile, region, service, action), parameters))
        except OutcomeUnknownError as error:
            raise CouldNotAskError(str(error)) from None

    def launch(self, region: str, parameters: dict[str, Any]) -> dict[str, Any]:
        """Sent again only when throttled. Raises OutcomeUnknownError if it may have taken effect."""
        call = Call(self.profile, region, "ec2", "RunInstances")
        return self._http.retried(partial(self._send, call, parameters), repeatable=False)

    def listed(self, region: str, action: str, key: str, service: str = "ec2", **parameters: Any) -> list[Any]:
        """The items of every page."""
        items: list[Any] = []
        for _ in range(_MAX_PAGES):
            page = self.call(region, action, service, **parameters)
            # botocore reads any XML at all, such as a proxy's page, as a reply with no keys.
            if key not in page:
                raise CouldNotAskError(f"AWS sent a malformed reply to {action} in {region} (it has no {key})")
            items += page[key]
            if not page.get("NextToken"):
                return items
            parameters |= {"NextToken": page["NextToken"]}
        raise CouldNotAskError(f"AWS answers {action} in {region} with pages without end")

    def parse(self, model: type[M], reply: object) -> M:
        try:
            return self._http.parse(model, reply)
        except OutcomeUnknownError as error:
            raise CouldNotAskError(str(error)) from None

    def once(self, key: Hashable, ask: Callable[[], T]) -> T:
        """One answer for all the regions' lanes, even when they ask at once. A failure is not remembered."""
        with self._lock:
            is_first = key not in self._answers
            answer: Future[T] = self._answers.setdefault(key, Future())
        if is_first:
            try:
                answer.set_result(ask())
            except BaseException as error:
                del self._answers[key]
                answer.set_exception(error)
                raise
        return answer.result()

    def id(self, near: str) -> str:
        """The account's number. STS is asked in that region, if the account is sure to have it."""
        region = "us-east-1" if _must_be_enabled(near) else near
        return self.once("id", lambda: self.parse(_Identity, self.call(region, "GetCallerIdentity", "sts")).account)

    @property
    def clock_offset(self) -> float | None:
        return self._transport.clock_offset if self._transport else None

    def _send(self, call: Call, parameters: dict[str, Any]) -> dict[str, Any]:
        with self._lock:
            # Not before the first call, since botocore is slow to load and a warm cache needs none of it.
            from gpuladder.lanes.aws.transport import Transport

            transport = self._transport = self._transport or Transport(self.caller)
        try:
            return transport.send(call, parameters)
        except BadKeyError:
            if not _must_be_enabled(call.region):
                raise
            raise CredentialsError(
                f"The AWS account {self.id(call.region)} has not enabled the region {call.region}. Run `aws account "
                f"enable-region --region-name {call.region}`, or drop it from `awsRegions`."
            ) from None


_OPEN: WeakValueDictionary[tuple[int, str], Account] = WeakValueDictionary()
_OPENING = threading.Lock()


def account_of(profile: str, caller: Caller) -> Account:
    """The same one for all the regions that a caller has open."""
    with _OPENING:
        return _OPEN.get((id(caller), profile)) or _OPEN.setdefault((id(caller), profile), Account(profile, caller))


def filters(by_name: dict[str, str | list[str]]) -> list[dict[str, Any]]:
    return [{"Name": name, "Values": [it] if isinstance(it, str) else it} for name, it in by_name.items()]


def _must_be_enabled(region: str) -> bool:
    return region not in _ALWAYS_ENABLED and not region.startswith(_OWN_PARTITIONS)
