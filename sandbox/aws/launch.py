"""RunInstances: the checks that moto leaves out, then moto's records, then the machines."""

import base64
import binascii
import re
import time
from typing import Any

from sandbox.aws import catalog, images
from sandbox.aws.instance import Contents, Instance
from sandbox.aws.policy import Need
from sandbox.aws.region import Region
from sandbox.aws.section import SeededInstance
from sandbox.aws.spot import SpotRequest
from sandbox.aws.wire import AwsError, Json, Request, recorded, tags_for

_USER_DATA_BYTES, _TOKEN_LENGTH = 16_384, 64
_TAGGABLE = ("instance", "volume", "network-interface", "spot-instances-request")
_SPOT_ROLE = "role/aws-service-role/spot.amazonaws.com/AWSServiceRoleForEC2Spot"


class Launch:
    """A request that has passed the checks of its parameters, which is as far as a dry run goes."""

    def __init__(self, region: Region, request: Request) -> None:
        self._region, self._request = region, request
        params = self._params = request.params
        self._count: int = request.require("MaxCount")
        self._type: str = params.get("InstanceType", "m1.small")
        self._image = images.find(region.name, request.require("ImageId"))
        self._interface: Json = next(iter(params.get("NetworkInterfaces", [])), {})
        market = params.get("InstanceMarketOptions", {})
        self._spot = SpotRequest.of(market.get("SpotOptions", {})) if market.get("MarketType") == "spot" else None
        self._check_parameters()
        self._subnet = self._named_subnet()
        self._named_zone = self._subnet.availability_zone if self._subnet else self._placed_zone()
        self._groups = self._find_groups()
        has_address = self._interface.get(
            "AssociatePublicIpAddress", not self._subnet or bool(self._subnet.map_public_ip_on_launch)
        )
        user_data = read_user_data(request.form.get("UserData", ""))
        self._contents = Contents(user_data, self._key_pair(), self._image.has_driver, has_address)

    def perform(self) -> Any:
        """Launches the instances, and returns moto's reservation."""
        region, token = self._region, self._params.get("ClientToken")
        if token and (earlier := region.launches.get((token, self._named_zone))):
            if earlier[0] != self._params:
                raise recorded("token_mismatch")
            if all(record.state == "terminated" for record in earlier[1].instances):
                raise recorded("token_terminated")
            return earlier[1]
        zone = self._choose_zone()
        if name := self._params.get("Placement", {}).get("GroupName"):
            placement = region.placement_group(name)
            zones = {it.zone for it in region.placed_in(placement)}
            placement.admit(self._type, zone, zones, self._spot.interruption if self._spot else None)
        self._require_spot_role()
        region.require_room(zone, self._type, self._spot, self._count)
        reservation = self._create(zone, self._request.form | {"MinCount": str(self._count)})
        for record in reservation.instances:
            instance = region.adopt(record, self._contents, self._spot and self._open_request(zone, self._spot))
            # A private address costs the sandbox a network namespace, so a single machine gets none.
            if self._count > 1 or self._shares_a_group_with_members(instance):
                region.connect(instance)
            instance.start()
            for interface in record.nics.values():
                interface.add_tags(tags_for(self._params, "network-interface"))
        if token:
            region.launches[token, self._named_zone] = self._params, reservation
        return reservation

    def _shares_a_group_with_members(self, instance: Instance) -> bool:
        groups = {group.id for group in self._groups}
        others = (it for it in self._region.alive() if it is not instance and it.private_address)
        return any(group.id in groups for it in others for group in it.record.security_groups)

    def _open_request(self, zone: str, options: SpotRequest) -> SpotRequest:
        request = SpotRequest(options.is_persistent, options.interruption, options.max_price, options.valid_until)

        def relaunch() -> None:
            # A replacement has neither the tags nor the token of the instance that it replaces.
            form = {key: value for key, value in self._request.form.items() if not key.startswith("TagSpecification")}
            self._find_groups()
            [record] = self._create(
                zone, form | {"MinCount": "1", "MaxCount": "1", "ClientToken": request.id}
            ).instances
            self._region.adopt(record, self._contents, request).start()

        self._region.open_request(request, relaunch)
        self._region.records.create_tags([request.id], tags_for(self._params, "spot-instances-request"))
        return request

    def _create(self, zone: str, form: dict[str, str]) -> Any:
        form = form | {"ImageId": self._image.id(self._region.name), "Placement.AvailabilityZone": zone}
        self._region.forward(self._root_disk() | form)
        reservation = next(reversed(self._region.records.reservations.values()))
        for record in reservation.instances:
            record.security_groups = self._groups
            record.placement.group_name = form.get("Placement.GroupName", "")
            record.architecture, record.virtualization_type = self._image.architecture, "hvm"
            record.client_token = form.get("ClientToken", "")
            record.nics[0].delete_on_termination = self._interface.get("DeleteOnTermination", True)
        return reservation

    def _root_disk(self) -> dict[str, str]:
        """What the image's own mapping fills in. A mapping of any other device is a second disk."""
        devices = [mapping.get("DeviceName") for mapping in self._params.get("BlockDeviceMappings", [])]
        prefix = f"BlockDeviceMapping.{[*devices, images.ROOT_DEVICE].index(images.ROOT_DEVICE) + 1}"
        return {
            f"{prefix}.DeviceName": images.ROOT_DEVICE,
            f"{prefix}.Ebs.VolumeSize": str(self._image.disk_gb),
            f"{prefix}.Ebs.VolumeType": "gp3",
            f"{prefix}.Ebs.DeleteOnTermination": "true",
        }

    def _check_parameters(self) -> None:
        params, token = self._params, self._params.get("ClientToken", "")
        if not 1 <= self._request.require("MinCount") <= self._count:
            raise AwsError("InvalidParameterValue", "MinCount must be at least 1, and at most MaxCount.")
        if len(token) > _TOKEN_LENGTH or not token.isascii():
            raise AwsError("InvalidParameterValue", "A client token has at most 64 ASCII characters.")
        if self._image.architecture not in catalog.specification(self._type)["ProcessorInfo"]["SupportedArchitectures"]:
            message = f"The architecture of the instance type does not match '{self._image.architecture}' of the AMI."
            raise AwsError("InvalidParameterValue", message)
        if self._interface and (params.get("SecurityGroupIds") or params.get("SubnetId")):
            message = "Network interfaces and an instance-level subnet or security groups may not be specified together"
            raise AwsError("InvalidParameterCombination", message)
        if len(params.get("NetworkInterfaces", [])) > 1 and self._interface.get("AssociatePublicIpAddress"):
            message = "The associatePublicIPAddress parameter cannot be specified with multiple network interfaces."
            raise AwsError("InvalidParameterCombination", message)
        for mapping in params.get("BlockDeviceMappings", []):
            size = mapping.get("Ebs", {}).get("VolumeSize", self._image.disk_gb)
            if mapping.get("DeviceName") == images.ROOT_DEVICE and size < self._image.disk_gb:
                message = f"Volume of size {size}GB is smaller than snapshot, expect size >= {self._image.disk_gb}GB"
                raise AwsError("InvalidBlockDeviceMapping", message)
        for each in params.get("TagSpecifications", []):
            kind = each.get("ResourceType")
            if kind not in _TAGGABLE or (kind == "spot-instances-request" and not self._spot):
                raise AwsError("InvalidParameterValue", f"'{kind}' is not a valid taggable resource type here.")

    def _key_pair(self) -> str | None:
        if not (name := self._params.get("KeyName")):
            return None
        if name not in self._region.records.key_pairs:
            raise AwsError("InvalidKeyPair.NotFound", f"The key pair '{name}' does not exist")
        return str(self._region.records.key_pairs[name].public_key).strip()

    def _named_subnet(self) -> Any:
        if not (id := self._params.get("SubnetId") or self._interface.get("SubnetId")):
            if not self._region.records.get_default_vpc():
                raise recorded("no_default_vpc")
            return None
        subnets = {subnet.id: subnet for subnet in self._region.records.describe_subnets()}
        if id not in subnets:
            raise AwsError("InvalidSubnetID.NotFound", f"The subnet ID '{id}' does not exist")
        if self._placed_zone() not in (None, subnets[id].availability_zone):
            raise AwsError("InvalidParameterValue", f"The subnet '{id}' is not in the zone {self._placed_zone()}.")
        return subnets[id]

    def _placed_zone(self) -> str | None:
        zone: str | None = self._params.get("Placement", {}).get("AvailabilityZone")
        if zone and zone not in self._zones():
            raise AwsError("InvalidParameterValue", f"Invalid availability zone: [{zone}]")
        return zone

    def _zones(self) -> list[str]:
        return [zone.name for zone in self._region.records.describe_availability_zones()]

    def _find_groups(self) -> list[Any]:
        records = self._region.records
        of_vpc = records.groups[self._subnet.vpc_id if self._subnet else records.default_vpc.id]
        ids = [*self._params.get("SecurityGroupIds", []), *self._interface.get("Groups", [])]
        for id in ids:
            if id not in of_vpc or time.time() < self._region.group_visible_at.get(id, 0):
                raise recorded("group_not_found", id=id)
        names = self._params.get("SecurityGroups", [] if ids else ["default"])
        return [group for group in of_vpc.values() if group.id in ids or group.name in names]

    def _choose_zone(self) -> str:
        sold = [zone for zone in catalog.zones_by_type(self._region.name).get(self._type, []) if zone in self._zones()]
        zones = [zone for zone in sold if self._named_zone in (None, zone)]
        usage = "spot" if self._spot else "on-demand"
        if not zones or usage not in catalog.specification(self._type)["SupportedUsageClasses"]:
            raise recorded("unsupported", type=self._type, zone=self._named_zone or self._region.name)
        return next((it for it in zones if self._region.has_stock(it, self._type, spot=bool(self._spot))), zones[0])

    def _require_spot_role(self) -> None:
        """An account's first spot request makes a role for the service, if its caller may."""
        scenario = self._region.scenario
        role = f"arn:aws:iam::{self._region.account}:{_SPOT_ROLE}"
        need = Need("iam:CreateServiceLinkedRole", role, {"iam:awsservicename": ["spot.amazonaws.com"]})
        if self._spot and not scenario.spot_role_exists and scenario.policy and not scenario.policy.allows(need):
            raise recorded("no_spot_role")


def seed(region: Region, seeded: SeededInstance) -> None:
    """Somebody else's instance, which is a record and nothing more."""
    [subnet] = region.records.describe_subnets(filters={"availability-zone": [seeded.zone]})
    form = {"ImageId": images.IMAGES[0].id(region.name), "InstanceType": seeded.instance_type, "SubnetId": subnet.id}
    region.forward({"Action": "RunInstances", "MinCount": "1", "MaxCount": "1", **form})
    [record] = next(reversed(region.records.reservations.values())).instances
    record.add_tags({"Name": seeded.name} | seeded.tags)
    instance = region.adopt(record, None)
    if seeded.state == "stopped":
        instance.stop_now()


def read_user_data(encoded: str) -> bytes:
    try:
        user_data = base64.b64decode(encoded, validate=True)
    except binascii.Error:
        raise AwsError("InvalidUserData.Malformed", "Invalid BASE64 encoding of user data.") from None
    if len(user_data) > _USER_DATA_BYTES:
        raise AwsError("InvalidParameterValue", f"User data is limited to {_USER_DATA_BYTES} bytes")
    return user_data


def check_tags(request: Request) -> None:
    specified = [each.get("Tags", []) for each in request.params.get("TagSpecifications", [])]
    for tags in (*specified, *([request.params.get("Tags", [])] if request.action == "CreateTags" else [])):
        if len(tags) > 50:
            raise AwsError("TagLimitExceeded", "A resource may have at most 50 tags.")
        if not tags:
            raise AwsError("InvalidParameterValue", "Tag specification must have at least one tag")
        for tag in tags:
            if not re.fullmatch("(?!aws:).{1,128}", tag.get("Key", "")) or len(tag.get("Value", "")) > 256:
                raise AwsError("InvalidParameterValue", f"The tag '{tag.get('Key')}' has an invalid key or value.")
