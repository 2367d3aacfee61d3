"""The Deep Learning and Ubuntu images, and the public parameters that name them."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime

from sandbox.aws.section import Aws
from sandbox.aws.wire import AwsError, Json, Request

ROOT_DEVICE = "/dev/sda1"


@dataclass(frozen=True)
class Image:
    parameter: str
    name: str
    owner: str
    architecture: str
    disk_gb: int
    has_driver: bool

    def id(self, region: str) -> str:
        return f"ami-{hashlib.sha256(f'{region}{self.name}'.encode()).hexdigest()[:17]}"

    def describe(self, region: str) -> Json:
        disk = {"VolumeSize": self.disk_gb, "VolumeType": "gp3", "DeleteOnTermination": True, "Encrypted": False}
        return {
            "ImageId": self.id(region),
            "Name": self.name,
            "OwnerId": self.owner,
            "ImageOwnerAlias": "amazon",
            "Architecture": self.architecture,
            "State": "available",
            "Public": True,
            "CreationDate": datetime(2026, 9, 1, tzinfo=UTC),
            "RootDeviceName": ROOT_DEVICE,
            "RootDeviceType": "ebs",
            "VirtualizationType": "hvm",
            "BlockDeviceMappings": [{"DeviceName": ROOT_DEVICE, "Ebs": disk}],
        }


def _images(release: str, codename: str, disk: str) -> list[Image]:
    deep_learning = [
        Image(
            f"/aws/service/deeplearning/ami/{architecture}/base-oss-nvidia-driver-gpu-ubuntu-{release}/latest/ami-id",
            f"Deep Learning {word}Base OSS Nvidia Driver GPU AMI (Ubuntu {release}) 20260901",
            "898082745236",
            architecture,
            75,
            True,
        )
        for architecture, word in (("x86_64", ""), ("arm64", "ARM64 "))
    ]
    plain = [
        Image(
            f"/aws/service/canonical/ubuntu/server/{release}/stable/current/{word}/hvm/ebs-{disk}/ami-id",
            f"ubuntu/images/hvm-ssd{'-gp3' * (disk == 'gp3')}/ubuntu-{codename}-{release}-{word}-server-20260901",
            "099720109477",
            architecture,
            8,
            False,
        )
        for architecture, word in (("x86_64", "amd64"), ("arm64", "arm64"))
    ]
    return deep_learning + plain


IMAGES = [*_images("24.04", "noble", "gp3"), *_images("22.04", "jammy", "gp2")]


def find(region: str, id: str) -> Image:
    for image in IMAGES:
        if id in (image.id(region), f"resolve:ssm:{image.parameter}"):
            return image
    if id.startswith("resolve:ssm:"):
        raise AwsError(
            "SsmInvalidParameter", f"The following parameters are invalid: {id.removeprefix('resolve:ssm:')}"
        )
    if not id.startswith("ami-"):
        raise AwsError("InvalidAMIID.Malformed", f'Invalid id: "{id}" (expecting "ami-...")')
    raise AwsError("InvalidAMIID.NotFound", f"The image id '[{id}]' does not exist")


def describe_images(request: Request, scenario: Aws) -> Json:
    images = [find(request.region, id) for id in request.params.get("ImageIds", [])] or IMAGES
    owners = set(request.params.get("Owners", ["amazon"]))
    described = [image.describe(request.region) for image in images if owners & {"amazon", image.owner}]
    fields = {
        **{"image-id": "ImageId", "name": "Name", "owner-id": "OwnerId", "owner-alias": "ImageOwnerAlias"},
        **{"architecture": "Architecture", "state": "State", "root-device-type": "RootDeviceType"},
    }
    found = request.filtered(described, lambda image, name: image[fields[name]])
    return request.page("Images", found, 1000, scenario.page_size)


def get_parameter(request: Request, _: Aws) -> Json:
    if not (found := _parameters(request.region, [request.require("Name")])):
        raise AwsError("ParameterNotFound", "")
    return {"Parameter": found[0]}


def get_parameters(request: Request, _: Aws) -> Json:
    found = _parameters(request.region, names := request.require("Names"))
    return {"Parameters": found, "InvalidParameters": sorted(set(names) - {it["Name"] for it in found})}


def _parameters(region: str, names: list[str]) -> list[Json]:
    return [
        {
            "Name": image.parameter,
            "Type": "String",
            "Value": image.id(region),
            "Version": 1,
            "ARN": f"arn:aws:ssm:{region}::parameter{image.parameter}",
            "DataType": "text",
        }
        for image in IMAGES
        if image.parameter in names
    ]
