"""Launches one instance, or the nodes of a group, in one zone, at most once however often its reply is lost."""

from collections.abc import Sequence
from dataclasses import dataclass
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
from gpuladder.core.groups import grouped
from gpuladder.core.order import Order
from gpuladder.core.records import Marker, Rung
from gpuladder.lanes.aws.account import Account
from gpuladder.lanes.aws.attachments import Attachments
from gpuladder.lanes.aws.client_tokens import ClientTokens, Launch
from gpuladder.lanes.aws.instances import LAG_SECONDS, Instance, Tag, instances_in, ranks_tag
from gpuladder.lanes.aws.launch_request import instance_request, network_interface, tags_for, workspace_of
from gpuladder.lanes.aws.network import GROUP_LAG_SECONDS
from gpuladder.lanes.aws.placement_groups import NO_SUCH_PLACEMENT, PlacementGroups
from gpuladder.lanes.aws.refusals import RefusedError
from gpuladder.lanes.aws.rungs import is_spot
from gpuladder.lanes.aws.start_refusals import start_refusal
from gpuladder.lanes.aws.user_data import user_data

_NO_SUCH_GROUP = ("InvalidGroup.NotFound", "InvalidSecurityGroupID.NotFound", NO_SUCH_PLACEMENT)
# The marker has the time, so a token that is sent again comes with other parameters.
_LAUNCHED_BEFORE, _LAUNCHED_AND_GONE = "IdempotentParameterMismatch", "IdempotentInstanceTerminated"
_LEAST_BOOT_SECONDS = 600


@dataclass(frozen=True)
class Wanted:
    """What one launch is for."""

    rung: Rung
    zone: str
    order: Order
    marker: Marker
    # Empty for a machine that is no group.
    ranks: Sequence[int] = ()

    @property
    def count(self) -> int:
        return len(self.ranks) or 1

    @property
    def tags(self) -> dict[str, str]:
        return tags_for(self.rung, self.zone, self.order, self.marker) | (ranks_tag(self.ranks) if self.ranks else {})


class Launcher:
    """The regions' lanes share one."""

    def __init__(self, account: Account) -> None:
        self._account, self._attachments = account, Attachments(account)
        # The refusals so far in this pass of the ladder, by the lease's token.
        self._refusals: dict[str, list[TryElsewhereError]] = {}

    def launch(self, wanted: Wanted) -> list[Instance]:
        rung, zone, order, request = wanted.rung, wanted.zone, wanted.order, _request(wanted)
        try:
            instances = self._launch_attached(request, wanted)
        except TryElsewhereError as refusal:
            if wanted.count < (wanted.marker.nodes or 1):
                # The nodes that these were to join can be in no other zone.
                raise
            self._refusals.setdefault(order.token, []).append(refusal)
            self._look_ahead(rung, zone, order)
            raise
        except GpuladderError as error:
            may_have_launched = isinstance(error, OutcomeUnknownError | AbandonedError)
            self._finish(order, keep=[_region_of(zone)] if may_have_launched else [])
            raise
        self._finish(order, keep=[_region_of(zone)])
        return instances

    def _finish(self, order: Order, keep: list[str]) -> None:
        self._refusals.pop(order.token, None)
        self._attachments.drop(order.token, keep)
        self._attachments.wait(order.token)

    def _look_ahead(self, rung: Rung, zone: str, order: Order) -> None:
        """While the walk goes on, the next region's group is made, and those of the regions behind it are deleted."""
        tries = [(it, z) for it in order.request.rungs if not it.skip for z in it.zones]
        rules = [it.rules_out for it in self._refusals[order.token] if it.rules_out]
        names = [(it.name, z) for it, z in tries]
        later = tries[names.index((rung.name, zone)) + 1 :] if (rung.name, zone) in names else []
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

    def _launch_attached(self, request: dict[str, Any], wanted: Wanted) -> list[Instance]:
        order, region = wanted.order, _region_of(wanted.zone)
        for _ in poll(self._account.caller, "a new security group to be usable", GROUP_LAG_SECONDS):
            try:
                attachment = self._attachments.prepare(region, order).result()
                interface = network_interface(attachment.subnet_in(wanted.zone), attachment.group.group_id)
                return self._launch_once(request | interface | self._placement(wanted), wanted)
            except RefusedError as error:
                if error.code not in _NO_SUCH_GROUP:
                    raise start_refusal(error, wanted.rung, wanted.count) from None
                # It is either too new, or has gone with the lease's last instance.
                self._attachments.forget(order.token, region)
        raise CouldNotAskError(f"AWS does not know the group that it has just made in {region}")

    def _placement(self, wanted: Wanted) -> dict[str, Any]:
        """A placement group takes no spot instance that keeps its disk when it is interrupted."""
        if not wanted.ranks or is_spot(wanted.rung):
            return {}
        name = PlacementGroups(self._account, _region_of(wanted.zone)).make(wanted.order.token, wanted.zone)
        return {"Placement": {"AvailabilityZone": wanted.zone, "GroupName": name}} if name else {}

    def _launch_once(self, request: dict[str, Any], wanted: Wanted) -> list[Instance]:
        tokens = ClientTokens(wanted.order.token, _region_of(wanted.zone))
        if earlier := tokens.unanswered(wanted.zone):
            try:
                instances = self._send(request, wanted, tokens, earlier)
            except RefusedError as error:
                if error.code not in (_LAUNCHED_BEFORE, _LAUNCHED_AND_GONE):
                    raise
                instances = self._await_listing(earlier, wanted) if error.code == _LAUNCHED_BEFORE else []
            tokens.set_unanswered(wanted.zone, None)
            instances = [it for it in instances if not it.is_terminated]
            if any(it.id not in wanted.order.request.retired for it in grouped(it.as_machine() for it in instances)):
                if {it.rank for it in instances} - {None} != set(wanted.ranks):
                    raise OutcomeUnknownError("an earlier launch has made other nodes than those that are wanted now")
                return instances
        return self._send(request, wanted, tokens, None)

    def _send(
        self, request: dict[str, Any], wanted: Wanted, tokens: ClientTokens, earlier: Launch | None
    ) -> list[Instance]:
        zone, now = wanted.zone, wanted.marker.claimed
        self._account.caller.cancellation.raise_if_cancelled()
        try:
            reply = self._account.launch(_region_of(zone), request | {"ClientToken": tokens.begin(zone, now, earlier)})
        except (OutcomeUnknownError, AbandonedError):
            raise
        except GpuladderError:
            tokens.set_unanswered(zone, earlier)
            raise
        try:
            instances = [self._account.parse(Instance, it) for it in reply.get("Instances") or [None]]
        except CouldNotAskError as error:
            raise OutcomeUnknownError(str(error)) from None
        tokens.set_unanswered(zone, None)
        # A launch's reply need not repeat the tags.
        tags = tuple(Tag.model_construct(key=key, value=value) for key, value in wanted.tags.items())
        return [it if it.tags else it.model_copy(update={"tags": tags}) for it in instances]

    def _await_listing(self, earlier: Launch, wanted: Wanted) -> list[Instance]:
        """Empty once it is too old to be merely unlisted."""
        seconds = earlier.sent_at + LAG_SECONDS - wanted.marker.claimed
        try:
            for _ in poll(self._account.caller, "an instance whose launch went unanswered", seconds):
                if found := instances_in(
                    self._account, _region_of(wanted.zone), {"client-token": earlier.client_token}
                ):
                    return found
        except (CloudError, CredentialsError) as error:
            raise OutcomeUnknownError(
                f"an earlier launch has made an instance, which cannot be read: {error}"
            ) from None
        return []


def _request(wanted: Wanted) -> dict[str, Any]:
    """All but the network interface, the placement group and the ClientToken."""
    rung, order, marker = wanted.rung, wanted.order, wanted.marker
    data = user_data(
        order.watchdog_start(marker),
        workspace_of(order.settings),
        is_spot=is_spot(rung),
        public_key=order.lease.public_key,
        last_first_boot=marker.claimed + max(round(order.settings.boot_minutes * 60), _LEAST_BOOT_SECONDS),
    )
    return instance_request(rung, wanted.zone, order.settings, wanted.tags, wanted.count) | {"UserData": data}


def _region_of(zone: str) -> str:
    return zone[:-1]
