"""What `gpuladder doctor` asks of one region."""

from collections.abc import Sequence
from functools import partial

from gpuladder.core.caller import Caller
from gpuladder.core.checks import Check, CheckWarning
from gpuladder.core.errors import CouldNotAskError, CredentialsError, TryElsewhereError
from gpuladder.core.policy import Policy
from gpuladder.core.records import Rung, Site
from gpuladder.lanes.aws.account import Account, account_of
from gpuladder.lanes.aws.catalog import read_quota
from gpuladder.lanes.aws.instances import TOKEN_TAG
from gpuladder.lanes.aws.launch_request import instance_request, network_interface
from gpuladder.lanes.aws.network import Network
from gpuladder.lanes.aws.refusals import RefusedError
from gpuladder.lanes.aws.rungs import is_spot, quota_shortfall, shape_of
from gpuladder.lanes.aws.settings import AwsSettings
from gpuladder.lanes.aws.start_refusals import start_refusal


def doctor_checks(site: Site, rungs: Sequence[Rung], settings: Policy, caller: Caller) -> list[Check]:
    account, region = account_of(site.access["profile"], caller), site.access["region"]
    here = [rung for rung in rungs if rung.site == site.key]
    if not here:
        return []
    return [
        Check(f"vCPU quota in {region}", partial(_check_quota, account, region, here), site.key),
        Check(f"launch in {region}", partial(_check_launch, account, region, here[0], settings), site.key),
    ]


def _check_quota(account: Account, region: str, rungs: list[Rung]) -> str:
    """A shortfall is only a warning, since another region may have room."""
    codes = {shape_of(rung).quota(is_spot(rung)).code for rung in rungs}
    try:
        quotas = {code: read_quota(account, region, code) for code in codes}
    except (CredentialsError, RefusedError) as error:
        raise CouldNotAskError(str(error)) from None
    short = [
        it for rung in rungs if (it := quota_shortfall(region, shape_of(rung), is_spot(rung), quotas, rung.nodes or 1))
    ]
    if short:
        raise CheckWarning(f"{'; '.join(short)}. Ask for more in Service Quotas.")
    return f"it is large enough for {'its rung' if len(rungs) == 1 else f'each of its {len(rungs)} rungs'}"


def _check_launch(account: Account, region: str, rung: Rung, settings: Policy) -> str:
    """A dry run, which has EC2 judge the permissions and make nothing."""
    subnets = Network(account, region).subnets(AwsSettings.of(settings).aws_subnets)
    subnet = next((it for it in subnets if it.availability_zone in rung.zones), subnets[0])
    request = instance_request(rung.for_nodes(1), subnet.availability_zone, settings, {TOKEN_TAG: "doctor"})
    try:
        account.call(region, "RunInstances", DryRun=True, **request, **network_interface(subnet, None))
    except RefusedError as error:
        if error.code != "DryRunOperation":
            refusal = start_refusal(error, rung)
            raise CheckWarning(str(refusal)) if isinstance(refusal, TryElsewhereError) else refusal from None
    return f"the key may launch {shape_of(rung).instance_type} in {subnet.vpc_id}"
