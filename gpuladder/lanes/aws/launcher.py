"""Launches one instance in one zone, at most once however often its reply is lost."""

from contextlib import suppress
from typing import Any

from gpuladder.core.caller import poll
from gpuladder.core.errors import (
    AbandonedError,
    CloudError,
    CouldNotAskError,
    CredentialsError,
    GpuladderError,
    OutcomeUnknownError,
    SettingsError,
    TryElsewhereError,
)
from gpuladder.core.order import Order
from gpuladder.core.records import Marker, Rung
from gpuladder.lanes.aws.account import Account
from gpuladder.lanes.aws.client_tokens import ClientTokens, Launch
from gpuladder.lanes.aws.instances import LAG_SECONDS, Instance, instances_in
from gpuladder.lanes.aws.launch_request import launch_request, network_interface
from gpuladder.lanes.aws.network import GROUP_LAG_SECONDS, Network, Subnet
from gpuladder.lanes.aws.refusals import NO_CAPACITY, RefusedError
from gpuladder.lanes.aws.rungs import is_spot, shape_of
from gpuladder.lanes.aws.settings import AwsSettings

_VCPU_QUOTA = ("VcpuLimitExceeded", "MaxSpotInstanceCountExceeded", "InstanceLimitExceeded")
_REGION_QUOTA = ("VolumeLimitExceeded", "NetworkInterfaceLimitExceeded", "SecurityGroupLimitExceeded")
_NO_SUCH_GROUP = ("InvalidGroup.NotFound", "InvalidSecurityGroupID.NotFound")
# The marker has the time, so a token that is sent again comes with other parameters.
_LAUNCHED_BEFORE, _LAUNCHED_AND_GONE = "IdempotentParameterMismatch", "IdempotentInstanceTerminated"
_NO_SUCH_IMAGE = ("InvalidAMIID", "SsmInvalidParameter", "SsmParameterNotFound")


class Launcher:
    def __init__(self, account: Account, region: str) -> None:
        self._account, self._region, self._network = account, region, Network(account, region)
        self._subnets: dict[tuple[str, ...], list[Subnet]] = {}
        # By the lease's token and the VPC.
        self._groups: dict[tuple[str, str | None], str] = {}
        # Of this pass of the ladder.
        self._refusals: list[TryElsewhereError] = []

    def launch(self, rung: Rung, zone: str, order: Order, marker: Marker) -> Instance:
        request = launch_request(rung, zone, order, marker)
        try:
            try:
                return self._launch_in_group(request, zone, order, marker.claimed)
            except RefusedError as error:
                raise start_refusal(error, rung) from None
        except TryElsewhereError as refusal:
            self._refusals.append(refusal)
            if not self._has_more_to_try(rung, zone, order):
                self._refusals.clear()
                self.drop_groups(order.token)
            raise
        except (SettingsError, CredentialsError, CloudError) as error:
            if not isinstance(error, CouldNotAskError):
                self.drop_groups(order.token)
            raise

    def drop_groups(self, token: str) -> None:
        """Deletes the groups made here, unless an instance has them. `delete_leftovers` gets any that this misses."""
        for key in [key for key in self._groups if key[0] == token]:
            with suppress(CloudError, CredentialsError):
                self._network.delete_group(self._groups.pop(key))

    def _has_more_to_try(self, rung: Rung, zone: str, order: Order) -> bool:
        """Whether the walk will come back to this region, which would need the group again."""
        tries = [(it, z) for it in order.request.rungs if it.site == rung.site and not it.skip for z in it.zones]
        later = tries[tries.index((rung, zone)) + 1 :] if (rung, zone) in tries else []
        rules = [it.rules_out for it in self._refusals if it.rules_out]
        return any(not any(rules_out(*it) for rules_out in rules) for it in later)

    def _launch_in_group(self, request: dict[str, Any], zone: str, order: Order, now: float) -> Instance:
        subnet = self._subnet(zone, AwsSettings.of(order.settings).aws_subnets)
        key = order.token, subnet.vpc_id if subnet else None
        for _ in poll(self._account.caller, "a new security group to be usable", GROUP_LAG_SECONDS):
            if key not in self._groups:
                self._groups[key] = self._network.make_group(order.token, order.request.machine_name, key[1])
            try:
                return self._launch_once(request | network_interface(subnet, self._groups[key]), zone, order, now)
            except RefusedError as error:
                if error.code not in _NO_SUCH_GROUP:
                    raise
                # It is either too new, or has gone with the lease's last instance.
                del self._groups[key]
        raise CouldNotAskError(f"AWS does not know the security group that it has just made in {self._region}")

    def _subnet(self, zone: str, ids: tuple[str, ...] | None) -> Subnet | None:
        if not ids:
            return None
        if ids not in self._subnets:
            self._subnets[ids] = self._network.subnets(ids)
        if subnet := next((it for it in self._subnets[ids] if it.availability_zone == zone), None):
            return subnet
        raise TryElsewhereError("no-subnet", f"`awsSubnets` has none in {zone}", rules_out=lambda _, z: z == zone)

    def _launch_once(self, request: dict[str, Any], zone: str, order: Order, now: float) -> Instance:
        tokens = ClientTokens(order.token, self._region)
        if earlier := tokens.unanswered(zone):
            try:
                instance: Instance | None = self._send(request, zone, tokens, earlier, now)
            except RefusedError as error:
                if error.code not in (_LAUNCHED_BEFORE, _LAUNCHED_AND_GONE):
                    raise
                instance = self._await_listing(earlier, now) if error.code == _LAUNCHED_BEFORE else None
            tokens.put_back(zone, None)
            if instance and not instance.is_terminated and instance.instance_id not in order.request.retired:
                return instance
        return self._send(request, zone, tokens, None, now)

    def _send(
        self, request: dict[str, Any], zone: str, tokens: ClientTokens, earlier: Launch | None, now: float
    ) -> Instance:
        self._account.caller.cancellation.raise_if_cancelled()
        try:
            reply = self._account.launch(self._region, request | {"ClientToken": tokens.begin(zone, now, earlier)})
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

    def _await_listing(self, earlier: Launch, now: float) -> Instance | None:
        """None once it is too old to be merely unlisted."""
        seconds = earlier.sent_at + LAG_SECONDS - now
        try:
            for _ in poll(self._account.caller, "an instance whose launch went unanswered", seconds):
                if found := instances_in(self._account, self._region, {"client-token": earlier.client_token}):
                    return found[0]
        except (CloudError, CredentialsError) as error:
            raise OutcomeUnknownError(
                f"an earlier launch has made an instance, which cannot be read: {error}"
            ) from None
        return None


def start_refusal(error: RefusedError, rung: Rung) -> GpuladderError:
    """What a refused launch or start means."""
    shape, spot, region, said = shape_of(rung), is_spot(rung), rung.options["region"], str(error)

    def needs_as_much(other: Rung, _zone: str) -> bool:
        if other.site != rung.site:
            return False
        return shape_of(other).quota(is_spot(other)) == shape.quota(spot) and shape_of(other).cpus >= shape.cpus

    if error.code in (*NO_CAPACITY, "InsufficientFreeAddressesInSubnet"):
        return TryElsewhereError("no-capacity", f"no {shape.instance_type} in stock ({error.code})")
    if error.code in _VCPU_QUOTA:
        detail = f"{shape.quota(spot)} has no room for {shape.cpus} more vCPUs in {region}; raise it in Service Quotas"
        return TryElsewhereError("quota", detail, rules_out=needs_as_much)
    if error.code in _REGION_QUOTA:
        return TryElsewhereError("quota", said, rules_out=lambda other, _: other.site == rung.site)
    if "default subnet" in said.lower() or "no subnets found" in said.lower():
        return TryElsewhereError("no-subnet", f"{said}; `aws ec2 create-default-subnet` makes one")
    if error.code == "Unsupported" or "invalid availability zone" in said.lower():
        return TryElsewhereError("unsupported", f"AWS sells no {shape.instance_type} there")
    if error.code.startswith(_NO_SUCH_IMAGE):
        return SettingsError(f"{said}. An AMI's id holds in one region: check `awsImage` and `awsRegions`.")
    return error
