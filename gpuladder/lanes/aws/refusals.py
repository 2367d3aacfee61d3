"""What AWS's error codes mean to us, each with the fix. They are told apart by code, never by status."""

from dataclasses import dataclass

from gpuladder.core.errors import (
    CloudError,
    CouldNotAskError,
    CredentialsError,
    GpuladderError,
    OutcomeUnknownError,
    SettingsError,
)
from gpuladder.lanes.aws.settings import ENVIRONMENT
from gpuladder.local.http import ThrottledError

NO_CAPACITY = (
    *("InsufficientInstanceCapacity", "InsufficientCapacity", "InsufficientHostCapacity"),
    *("InsufficientVolumeCapacity", "InsufficientAddressCapacity", "UnfulfillableCapacity", "SpotMaxPriceTooLow"),
)
_THROTTLED = ("RequestLimitExceeded", "Throttling", "ThrottlingException", "TooManyRequestsException")
_EXPIRED = ("ExpiredToken", "ExpiredTokenException", "RequestExpired")
_BAD_KEY = (
    *("AuthFailure", "InvalidClientTokenId", "SignatureDoesNotMatch", "IncompleteSignature"),
    *("UnrecognizedClientException", "InvalidSignatureException"),
)
_DENIED = ("UnauthorizedOperation", "AccessDenied", "AccessDeniedException", "SsmAccessDenied")
_RETIRED = ("NoSuchVersion", "InvalidAction", "UnknownOperationException")
_ACCOUNT = {
    "Blocked": "is blocked. AWS Support can lift that; an unpaid bill is the usual cause",
    "PendingVerification": "is still being verified. AWS sends an email when that is done",
    "OptInRequired": "has not signed up for this service or image. Do so in AWS's console",
}
# AWS refuses a signature that is older or newer than five minutes.
_MOST_CLOCK_ERROR_SECONDS = 240


class RefusedError(CloudError):
    """A definite refusal that only the code which made the call can judge."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


class BadKeyError(CredentialsError):
    """A region that the account has not enabled answers so too."""


@dataclass(frozen=True)
class Call:
    profile: str
    region: str
    service: str
    action: str

    @property
    def whose(self) -> str:
        return "the environment" if self.profile == ENVIRONMENT else f"the profile {self.profile}"

    @property
    def sso_login(self) -> str:
        return "`aws sso login`" if self.profile == ENVIRONMENT else f"`aws sso login --profile {self.profile}`"


def no_default_vpc(region: str) -> SettingsError:
    return SettingsError(
        f"The AWS account has no default VPC in {region}. Run `aws ec2 create-default-vpc --region {region}`, name "
        "public subnets in `awsSubnets`, or drop the region from `awsRegions`."
    )


def refusal(call: Call, code: str, message: str, status: int, clock_offset: float) -> GpuladderError:
    # Only STS can decode what follows.
    said = f"{code}: {message.partition(' Encoded authorization failure message')[0].strip().rstrip('.')[:400]}"
    if code in _THROTTLED or status == 429:
        return ThrottledError(f"AWS is limiting our rate of {call.action} in {call.region} ({code})")
    if code in (*_EXPIRED, *_BAD_KEY) and abs(clock_offset) > _MOST_CLOCK_ERROR_SECONDS:
        return CredentialsError(
            f"AWS refuses our signature, since this computer's clock is {abs(clock_offset) / 60:.0f} minutes off. "
            "Set the clock."
        )
    if code in _EXPIRED:
        return CredentialsError(f"The AWS key of {call.whose} has expired ({code}). Renew it, or log in again.")
    if code in _BAD_KEY:
        return BadKeyError(
            f"AWS does not accept the key of {call.whose} ({code}). Put an active access key there, or change "
            "`awsProfile`."
        )
    if code in _DENIED:
        return CredentialsError(
            f"The AWS key of {call.whose} has no permission for {call.action} in {call.region} ({said}). Attach "
            "gpuladder's policy (lanes/aws/policy.json), or take a forbidden region out of `awsRegions`."
        )
    if code == "AuthFailure.ServiceLinkedRoleCreationNotPermitted":
        return CredentialsError(
            "This AWS account has never used spot instances. Have an administrator run `aws iam "
            "create-service-linked-role --aws-service-name spot.amazonaws.com` once, or set `spot: false`."
        )
    if code == "VPCIdNotSpecified":
        return no_default_vpc(call.region)
    if code in _ACCOUNT:
        return CredentialsError(f"The AWS account of {call.whose} {_ACCOUNT[code]} ({call.region}, {said}).")
    if code in _RETIRED:
        return CloudError(
            f"AWS no longer serves {call.action} as we ask for it ({code}). Upgrade gpuladder and botocore, and check "
            "the profile's `endpoint_url`."
        )
    # botocore gives the status as the code of a reply that is not in AWS's form.
    if (not code or code.isdecimal()) and status < 500:
        return CouldNotAskError(
            f"What answers for AWS's {call.service} in {call.region} is not that service (HTTP {status}). Check the "
            "profile's `endpoint_url`, and any proxy."
        )
    if status >= 500 and code not in NO_CAPACITY:
        return OutcomeUnknownError(f"AWS failed on {call.action} in {call.region} (HTTP {status}, {code})")
    return RefusedError(f"AWS refused {call.action} in {call.region} ({said})", code)
