"""What it means for the walk when EC2 will not launch or start an instance."""

from gpuladder.core.errors import GpuladderError, SettingsError, TryElsewhereError
from gpuladder.core.records import Rung
from gpuladder.lanes.aws.refusals import NO_CAPACITY, RefusedError
from gpuladder.lanes.aws.rungs import is_spot, shape_of

_VCPU_QUOTA = ("VcpuLimitExceeded", "MaxSpotInstanceCountExceeded", "InstanceLimitExceeded")
_REGION_QUOTA = ("VolumeLimitExceeded", "NetworkInterfaceLimitExceeded", "SecurityGroupLimitExceeded")
_NO_SUCH_IMAGE = ("InvalidAMIID", "SsmInvalidParameter", "SsmParameterNotFound")


def start_refusal(error: RefusedError, rung: Rung, count: int = 1) -> GpuladderError:
    shape, spot, region, said = shape_of(rung), is_spot(rung), rung.options["region"], str(error)

    def needs_as_much(other: Rung, _zone: str) -> bool:
        if other.site != rung.site:
            return False
        return shape_of(other).quota(is_spot(other)) == shape.quota(spot) and shape_of(other).cpus >= shape.cpus

    if error.code in (*NO_CAPACITY, "InsufficientFreeAddressesInSubnet"):
        lacking = "no" if count == 1 else f"fewer than {count}"
        return TryElsewhereError("no-capacity", f"{lacking} {shape.instance_type} in stock ({error.code})")
    if error.code in _VCPU_QUOTA:
        cpus = shape.cpus * count
        detail = f"{shape.quota(spot)} has no room for {cpus} more vCPUs in {region}; raise it in Service Quotas"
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
