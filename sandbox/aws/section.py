"""The `aws` section of a scenario."""

from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from sandbox.aws.policy import Policy
from sandbox.sections import Fault, Lane, Section, require_choice
from sandbox.situations import situations

# Service Quotas' codes for vCPUs: on-demand, then spot.
QUOTA_CODES = {
    "G and VT": ("L-DB2E81BA", "L-3819A6DF"),
    "P": ("L-417A185B", "L-7212CCBC"),
    "Standard (A, C, D, H, I, M, R, T, Z)": ("L-1216C47A", "L-34B43A08"),
}


class SeededInstance(Section):
    name: str
    zone: Annotated[str, Field(pattern=r"^[a-z]{2}-[a-z]+-\d[a-z]$")] = "us-east-1a"
    instance_type: str = "g5.xlarge"
    tags: dict[str, str] = {}
    state: Literal["running", "stopped"] = "running"


class SeededGroup(Section):
    name: str
    region: str = "us-east-1"
    tags: dict[str, str] = {}


class RegionalFault(Fault):
    region: str = "*"


class Aws(Lane):
    key = "aws"
    operations = (
        *("RunInstances", "DescribeInstances", "StopInstances", "StartInstances", "RebootInstances"),
        *("TerminateInstances", "DescribeInstanceAttribute", "ModifyInstanceAttribute", "GetConsoleOutput"),
        *("DescribeSpotInstanceRequests", "CancelSpotInstanceRequests", "DescribeSpotPriceHistory"),
        *("DescribeInstanceTypes", "DescribeInstanceTypeOfferings", "DescribeImages", "DescribeInstanceStatus"),
        *("DescribeRegions", "DescribeAvailabilityZones", "DescribeVpcs", "DescribeSubnets"),
        *("CreateSecurityGroup", "DescribeSecurityGroups", "DeleteSecurityGroup"),
        *("AuthorizeSecurityGroupIngress", "RevokeSecurityGroupIngress", "CreateTags", "DeleteTags", "DescribeTags"),
        *("CreatePlacementGroup", "DescribePlacementGroups", "DeletePlacementGroup"),
        *("ImportKeyPair", "DescribeKeyPairs", "DeleteKeyPair", "DescribeVolumes", "DeleteVolume"),
        *("AllocateAddress", "DescribeAddresses", "ReleaseAddress", "DescribeNetworkInterfaces"),
        *("GetCallerIdentity", "GetParameter", "GetParameters", "GetProducts"),
        *("GetServiceQuota", "GetAWSDefaultServiceQuota", "ListServiceQuotas"),
    )
    recorded_answers = situations("aws")

    faults: list[RegionalFault] = []  # type: ignore[assignment]
    instances: list[SeededInstance] = []
    security_groups: list[SeededGroup] = []
    # vCPUs by CODE, or by REGION/CODE, which wins.
    quotas: dict[str, NonNegativeFloat] = {}
    # By zone, how many instances can run there at once.
    room: dict[str, NonNegativeInt] = {}
    # By instance type, in us-east-1.
    prices: dict[str, PositiveFloat] = {}
    policy: Policy | None = None
    no_default_vpc: list[str] = []
    opted_in: list[str] = []
    spot_role_exists: bool = True
    # 1 is AWS's own request limits, 0.1 refills ten times as fast, and 0 throttles nothing.
    rate_scale: NonNegativeFloat = 0
    page_size: PositiveInt = 1000
    dying_launches: NonNegativeInt = 0
    dying_reason: Literal["Server.InsufficientInstanceCapacity", "Client.VolumeLimitExceeded"] = (
        "Server.InsufficientInstanceCapacity"
    )
    lag_seconds: NonNegativeFloat = 0
    group_lag_seconds: NonNegativeFloat = 0
    pending_seconds: NonNegativeFloat = 0.02
    stopping_seconds: NonNegativeFloat = 0.02
    terminated_seconds: NonNegativeFloat = 3600
    user_data_seconds: NonNegativeFloat = 0
    console_seconds: NonNegativeFloat = 0
    notice_seconds: NonNegativeFloat = 2
    spot_settle_seconds: NonNegativeFloat = 0
    spot_restart_seconds: NonNegativeFloat = 0.5

    def lacks_default_vpc(self, region: str) -> bool:
        return any(fnmatchcase(region, pattern) for pattern in self.no_default_vpc)

    @model_validator(mode="after")
    def _quotas_are_known(self) -> Self:
        for name in self.quotas:
            require_choice("quota", name.rpartition("/")[2], [code for pair in QUOTA_CODES.values() for code in pair])
        return self
