"""The settings of the AWS lane."""

from typing import Annotated

from pydantic import Field, StringConstraints

from gpuladder.core.options import AsText, Line, Listed, Lower, Port
from gpuladder.lanes.lane_settings import LaneSettings

# The value of `awsProfile` that names no profile.
ENVIRONMENT = "environment"
REGION_PATTERN = r"[a-z]{2,4}(-[a-z]+){1,2}-[0-9]{1,2}"

Region = Annotated[str, StringConstraints(pattern=f"^{REGION_PATTERN}$"), Lower]
Zone = Annotated[str, StringConstraints(pattern=f"^{REGION_PATTERN}[a-z]$"), Lower]
Subnet = Annotated[str, StringConstraints(pattern=r"^subnet-[0-9a-f]{8,17}$"), Lower]
Image = Annotated[str, StringConstraints(max_length=500, pattern=r"^(ami-[0-9a-f]{8,17}|/[A-Za-z0-9_./-]+)$")]


class AwsSettings(LaneSettings):
    aws_profile: Annotated[Line, AsText] | None = Field(
        None,
        description="turns [AWS](accounts.md#aws) on: a profile of `~/.aws`, or `environment` for the `AWS_` variables",
    )
    aws_regions: Annotated[tuple[Region, ...], Listed] = Field(
        ("us-east-1", "us-east-2", "us-west-2"), min_length=1, max_length=40, description="in the order to try"
    )
    aws_zones: Annotated[tuple[Zone, ...], Listed, Field(min_length=1, max_length=100)] | None = Field(
        None, description="in place of `awsRegions`, only these zones"
    )
    aws_subnets: Annotated[tuple[Subnet, ...], Listed, Field(min_length=1, max_length=100)] | None = Field(
        None, description="ids of public subnets, of one VPC in each region; unset, the default VPC's"
    )
    aws_image: Image | None = Field(
        None,
        description="an Ubuntu AMI's id, or its SSM parameter; unset, the Deep Learning Base AMI, or plain Ubuntu "
        "with `gpu: none`",
    )
    aws_disk_gb: int = Field(300, ge=100, le=16384, description="the instance's disk")
    aws_ssh_port: Port = Field(22, description="where the image's sshd listens")

    @property
    def regions(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([zone[:-1] for zone in self.aws_zones] if self.aws_zones else self.aws_regions))


def site_key(region: str) -> str:
    return f"aws:{region}"
