"""The parameters of RunInstances."""

from typing import Any

from gpuladder.core.order import Order
from gpuladder.core.policy import Policy
from gpuladder.core.records import Marker, Rung
from gpuladder.lanes.aws.instances import DISK_PRICE_TAG, MARKER_PREFIX, PRICE_TAG, tag_specifications
from gpuladder.lanes.aws.network import Subnet
from gpuladder.lanes.aws.prices import PUBLIC_ADDRESS_PRICE
from gpuladder.lanes.aws.rungs import is_spot, price_in, shape_of
from gpuladder.lanes.aws.settings import AwsSettings

GPU_IMAGE = "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
CPU_IMAGE = "/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id"


def workspace_of(settings: Policy) -> str:
    return settings.workspace or "workspace"


def tags_for(rung: Rung, zone: str, order: Order, marker: Marker) -> dict[str, str]:
    prices = {PRICE_TAG: price_in(rung, zone), DISK_PRICE_TAG: rung.disk_price - PUBLIC_ADDRESS_PRICE}
    named = {"Name": order.request.machine_name} | marker.fields(MARKER_PREFIX)
    return named | {key: f"{price:.4f}" for key, price in prices.items()}


def instance_request(rung: Rung, zone: str, settings: Policy, tags: dict[str, str], count: int = 1) -> dict[str, Any]:
    """`rung` is for one node."""
    aws, spot = AwsSettings.of(settings), is_spot(rung)
    image = aws.aws_image or (GPU_IMAGE if rung.gpu_count else CPU_IMAGE)
    disk = {"VolumeSize": aws.aws_disk_gb, "VolumeType": "gp3", "Encrypted": True, "DeleteOnTermination": True}
    tagged = ("instance", "volume", "network-interface", *(["spot-instances-request"] if spot else []))
    return {
        "ImageId": f"resolve:ssm:{image}" if image.startswith("/") else image,
        "InstanceType": shape_of(rung).instance_type,
        "MinCount": count,
        "MaxCount": count,
        "Placement": {"AvailabilityZone": zone},
        "BlockDeviceMappings": [{"DeviceName": "/dev/sda1", "Ebs": disk}],
        "InstanceInitiatedShutdownBehavior": "stop",
        "MetadataOptions": {"HttpEndpoint": "enabled", "HttpTokens": "required", "HttpPutResponseHopLimit": 1},
        "TagSpecifications": tag_specifications(tags, *tagged),
    } | ({"InstanceMarketOptions": _spot_options(rung, settings)} if spot else {})


def network_interface(subnet: Subnet | None, group_id: str | None) -> dict[str, Any]:
    """With no subnet, EC2 takes the zone's default one."""
    interface = {"DeviceIndex": 0, "AssociatePublicIpAddress": True, "DeleteOnTermination": True}
    named = ({"SubnetId": subnet.subnet_id} if subnet else {}) | ({"Groups": [group_id]} if group_id else {})
    return {"NetworkInterfaces": [interface | named]}


def _spot_options(rung: Rung, settings: Policy) -> dict[str, Any]:
    """Only a persistent request's instance keeps its disk when it is interrupted or powers off.

    It has no `ValidUntil`, since a stopped instance does not outlive its request."""
    options = {"SpotInstanceType": "persistent", "InstanceInterruptionBehavior": "stop"}
    if settings.max_price is not None:
        options["MaxPrice"] = f"{settings.max_price / settings.nodes - rung.disk_price - rung.traffic_price:.4f}"
    return {"MarketType": "spot", "SpotOptions": options}
