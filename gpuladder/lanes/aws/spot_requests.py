"""A spot instance's persistent request, which launches another for as long as it is not cancelled."""

from gpuladder.core.caller import poll
from gpuladder.core.errors import CredentialsError, reported_class
from gpuladder.lanes.aws.account import Account, Reply, filters
from gpuladder.lanes.aws.instances import TOKEN_TAG, Instance, Tag, instances_in
from gpuladder.lanes.aws.refusals import RefusedError

_LIVE = ["open", "active", "disabled"]


class SpotRequest(Reply):
    spot_instance_request_id: str
    state: str
    # The latest that it has launched.
    instance_id: str | None = None
    tags: tuple[Tag, ...] = ()

    @property
    def is_live(self) -> bool:
        return self.state in _LIVE


class SpotRequests:
    def __init__(self, account: Account, region: str) -> None:
        self._account, self._region = account, region

    def live(self, token: str | None) -> list[SpotRequest]:
        """Of one lease, or of any."""
        tagged: dict[str, str | list[str]] = {f"tag:{TOKEN_TAG}": token} if token else {"tag-key": TOKEN_TAG}
        return [request for request in self._listed(tagged) if request.is_live]

    def get(self, request_id: str, wait_seconds: float = 0) -> SpotRequest | None:
        """`wait_seconds` is for one so new that it may not be listed. AWS forgets a cancelled one within hours."""
        for _ in poll(self._account.caller, f"{request_id} to be listed", wait_seconds):
            if found := self._listed({"spot-instance-request-id": request_id}):
                return found[0]
        return None

    def cancel(self, request: SpotRequest) -> None:
        """This terminates its instance if that is stopped, and leaves it if it runs."""
        if request.is_live:
            ids = [request.spot_instance_request_id]
            self._account.call(self._region, "CancelSpotInstanceRequests", SpotInstanceRequestIds=ids)

    def end(self, request: SpotRequest, gone: str | None = None) -> None:
        """For a request whose own instance is gone. Nobody was ever given one that it has launched since."""
        self.cancel(request)
        latest = (request.is_live and self.get(request.spot_instance_request_id)) or request
        if not latest.instance_id or latest.instance_id == gone:
            return
        found = instances_in(self._account, self._region, {"instance-id": latest.instance_id})
        # The cancellation has terminated one that was stopped.
        ended = ("shutting-down", "terminated", *(["stopped"] if request.is_live else []))
        may_be_too_new = request.state == "active" or latest.instance_id != request.instance_id
        if found[0].state.name not in ended if found else may_be_too_new:
            self._terminate_replacement(latest.instance_id)

    def replacements(self, listed: set[str]) -> list[Instance]:
        """Instances of our requests that are not among those `listed` by their tags. They get their request's."""
        requests = {it.instance_id: it for it in self.live(None) if it.instance_id and it.instance_id not in listed}
        found = instances_in(self._account, self._region, {"instance-id": list(requests)}) if requests else []
        return [it.with_tags_of_its_request(requests[it.instance_id].tags) for it in found if not it.is_terminated]

    def _terminate_replacement(self, instance_id: str) -> None:
        try:
            self._account.call(self._region, "TerminateInstances", InstanceIds=[instance_id])
        except (RefusedError, CredentialsError) as error:
            raise reported_class(error)(
                f"A spot request has launched {instance_id} in {self._region} in place of a terminated instance. The "
                f"request is cancelled, but the instance may still bill: terminate it in AWS's console. {error}"
            ) from None

    def _listed(self, wanted: dict[str, str | list[str]]) -> list[SpotRequest]:
        action, key = "DescribeSpotInstanceRequests", "SpotInstanceRequests"
        listed = self._account.listed(self._region, action, key, Filters=filters(wanted))
        return [self._account.parse(SpotRequest, it) for it in listed]
