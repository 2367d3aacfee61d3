"""Launches one instance in one zone, at most once however often its reply is lost."""

from typing import Any

from gpuladder.core.caller import poll
from gpuladder.core.errors import (
    AbandonedError,
    CloudError,
    CouldNotAskError,
    CredentialsError,
    GpuladderError,
    OutcomeUnknownError,
    TryElsewhereError,
)
from gpuladder.core.order import Order
from gpuladder.core.records import Marker, Rung
from gpuladder.lanes.aws.account import Account
from gpuladder.lanes.aws.attachments import Attachments
from gpuladder.lanes.aws.client_tokens import ClientTokens, Launch
from gpuladder.lanes.aws.instances import LAG_SECONDS, Instance, instances_in
from gpuladder.lanes.aws.launch_request import instance_request, network_interface, tags_for, workspace_of
from gpuladder.lanes.aws.network import GROUP_LAG_SECONDS
from gpuladder.lanes.aws.refusals import RefusedError
from gpuladder.lanes.aws.rungs import is_spot
from gpuladder.lanes.aws.start_refusals import start_refusal
from gpuladder.lanes.aws.user_data import user_data

_NO_SUCH_GROUP = ("InvalidGroup.NotFound", "InvalidSecurityGroupID.NotFound")
# The marker has the time, so a token that is sent again comes with other parameters.
_LAUNCHED_BEFORE, _LAUNCHED_AND_GONE = "IdempotentParameterMismatch", "IdempotentInstanceTerminated"
_LEAST_BOOT_SECONDS = 600


class Launcher:
    """The regions' lanes share one."""

    def __init__(self, account: Account) -> None:
        self._account, self._attachments = account, Attachments(account)
        # Of this pass of the ladder, by the lease's token.
        self._refusals: dict[str, list[TryElsewhereError]] = {}

    def launch(self, rung: Rung, zone: str, order: Order, marker: Marker) -> Instance:
        request = _request(rung, zone, order, marker)
        try:
            instance = self._launch_attached(request, rung, zone, order, marker.claimed)
        except TryElsewhereError as refusal:
            self._refusals.setdefault(order.token, []).append(refusal)
            self._look_ahead(rung, zone, order)
            raise
        except GpuladderError as error:
            may_have_launched = isinstance(error, OutcomeUnknownError | AbandonedError)
            self._finish(order, keep=[_region_of(zone)] if may_have_launched else [])
            raise
        self._finish(order, keep=[_region_of(zone)])
        return instance

    def _finish(self, order: Order, keep: list[str]) -> None:
        self._refusals.pop(order.token, None)
        self._attachments.drop(order.token, keep)
        self._attachments.wait(order.token)

    def _look_ahead(self, rung: Rung, zone: str, order: Order) -> None:
        """While the walk goes on, the next region's group is made, and those of the regions behind it are deleted."""
        tries = [(it, z) for it in order.request.rungs if not it.skip for z in it.zones]
        rules = [it.rules_out for it in self._refusals[order.token] if it.rules_out]
        later = tries[tries.index((rung, zone)) + 1 :] if (rung, zone) in tries else []
        open_ones = [it for it in later if it[0].site not in order.lease.down and not any(out(*it) for out in rules)]
        # Another lane's rungs have no region here.
        ahead = [_region_of(z) if it.lane == rung.lane else "" for it, z in open_ones]
        if not ahead:
            self._finish(order, keep=[])
            return
        if not any(ahead):
            del self._refusals[order.token]
        self._attachments.drop(order.token, ahead)
        if following := next((region for region in ahead if region != _region_of(zone)), ""):
            self._attachments.prepare(following, order)

    def _launch_attached(self, request: dict[str, Any], rung: Rung, zone: str, order: Order, now: float) -> Instance:
        region = _region_of(zone)
        for _ in poll(self._account.caller, "a new security group to be usable", GROUP_LAG_SECONDS):
            try:
                attachment = self._attachments.prepare(region, order).result()
                interface = network_interface(attachment.subnet_in(zone), attachment.group_id)
                return self._launch_once(request | interface, zone, order, now)
            except RefusedError as error:
                if error.code not in _NO_SUCH_GROUP:
                    raise start_refusal(error, rung) from None
                # It is either too new, or has gone with the lease's last instance.
                self._attachments.forget(order.token, region)
        raise CouldNotAskError(f"AWS does not know the security group that it has just made in {region}")

    def _launch_once(self, request: dict[str, Any], zone: str, order: Order, now: float) -> Instance:
        tokens = ClientTokens(order.token, _region_of(zone))
        if earlier := tokens.unanswered(zone):
            try:
                instance: Instance | None = self._send(request, zone, tokens, earlier, now)
            except RefusedError as error:
                if error.code not in (_LAUNCHED_BEFORE, _LAUNCHED_AND_GONE):
                    raise
                instance = self._await_listing(earlier, zone, now) if error.code == _LAUNCHED_BEFORE else None
            tokens.put_back(zone, None)
            if instance and not instance.is_terminated and instance.instance_id not in order.request.retired:
                return instance
        return self._send(request, zone, tokens, None, now)

    def _send(
        self, request: dict[str, Any], zone: str, tokens: ClientTokens, earlier: Launch | None, now: float
    ) -> Instance:
        self._account.caller.cancellation.raise_if_cancelled()
        try:
            reply = self._account.launch(_region_of(zone), request | {"ClientToken": tokens.begin(zone, now, earlier)})
        except (OutcomeUnknownError, AbandonedError):
            raise
        except GpuladderError:
            tokens.put_back(zone, earlier)
            raise
        try:
            instance = self._account.parse(Instance, next(iter(reply.get("Instances", ())), None))
        except CouldNotAskError as error:
            raise OutcomeUnknownError(str(error)) from None
        tokens.put_back(zone, None)
        return instance

    def _await_listing(self, earlier: Launch, zone: str, now: float) -> Instance | None:
        """None once it is too old to be merely unlisted."""
        seconds = earlier.sent_at + LAG_SECONDS - now
        try:
            for _ in poll(self._account.caller, "an instance whose launch went unanswered", seconds):
                if found := instances_in(self._account, _region_of(zone), {"client-token": earlier.client_token}):
                    return found[0]
        except (CloudError, CredentialsError) as error:
            raise OutcomeUnknownError(
                f"an earlier launch has made an instance, which cannot be read: {error}"
            ) from None
        return None


def _request(rung: Rung, zone: str, order: Order, marker: Marker) -> dict[str, Any]:
    """All but the network interface and the ClientToken."""
    data = user_data(
        order.watchdog_start(marker),
        workspace_of(order.settings),
        is_spot=is_spot(rung),
        public_key=order.lease.public_key,
        last_first_boot=marker.claimed + max(round(order.settings.boot_minutes * 60), _LEAST_BOOT_SECONDS),
    )
    return instance_request(rung, zone, order.settings, tags_for(rung, zone, order, marker)) | {"UserData": data}


def _region_of(zone: str) -> str:
    return zone[:-1]
