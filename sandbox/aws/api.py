"""The one endpoint of every service and region. A call passes the key, the request limits and IAM, in that order."""

import json
import time
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache

from aiohttp import web
from moto.core.utils import get_service_model

from sandbox.aws import catalog, ec2, images, moto_server, permissions, prices, quotas
from sandbox.aws.cloud import AwsCloud
from sandbox.aws.region import Region
from sandbox.aws.section import Aws, RegionalFault
from sandbox.aws.signatures import Signature
from sandbox.aws.wire import SERVICES, AwsError, Json, Request, recorded
from sandbox.calls import Call, Reply
from sandbox.faults import Gateway
from sandbox.sections import Fault

# These depend on nothing that an account holds.
_CATALOGS: dict[tuple[str, str], Callable[[Request, Aws], Json]] = {
    ("ec2", "DescribeRegions"): catalog.describe_regions,
    ("ec2", "DescribeInstanceTypes"): catalog.describe_types,
    ("ec2", "DescribeInstanceTypeOfferings"): catalog.describe_offerings,
    ("ec2", "DescribeImages"): images.describe_images,
    ("ec2", "DescribeSpotPriceHistory"): prices.describe_spot_prices,
    ("ssm", "GetParameter"): images.get_parameter,
    ("ssm", "GetParameters"): images.get_parameters,
    ("pricing", "GetProducts"): prices.get_products,
    ("servicequotas", "GetServiceQuota"): quotas.get_quota,
    ("servicequotas", "GetAWSDefaultServiceQuota"): quotas.get_default_quota,
    ("servicequotas", "ListServiceQuotas"): quotas.list_quotas,
}
_remembered: dict[str, Reply] = {}


@cache
def prepare() -> None:
    """The slow first steps, which are best taken off the event loop."""
    for name, _ in SERVICES.values():
        get_service_model(name)
    moto_server.forward("000000000000", "us-east-1", {"Action": "DescribeVpcs"})


async def serve(cloud: AwsCloud, gateway: Gateway, http: web.Request, body: bytes) -> web.Response:
    signature = Signature.of(http)
    service, region = (signature.service, signature.region) if signature else ("ec2", "us-east-1")
    request = Request.read(service, region, http.headers, body)
    call = Call.of(http, "aws", request.action)
    call.query = {"service": service, "region": region}
    try:
        request.parse(body)
        unreadable = None
    except AwsError as error:
        unreadable = error
    call.body = json.loads(json.dumps(request.params, default=str))

    async def perform() -> Reply:
        try:
            if not signature:
                raise recorded("bad_key")
            key = signature.verify(http, body, time.time() + cloud.scenario.clock_ahead_seconds)
            if not catalog.is_enabled(region, cloud.scenario):
                # A region that is not enabled knows none of the account's keys.
                raise recorded("bad_key", service)
            if unreadable:
                raise unreadable
            return _perform(cloud, cloud.accounts[key.account], request)
        except AwsError as error:
            return request.refuse(error)

    def concerns(fault: Fault) -> bool:
        return isinstance(fault, RegionalFault) and fnmatchcase(region, fault.region)

    def situation(name: str) -> Reply:
        return request.refuse(recorded(name, service, action=f"{service}:{request.action}"))

    return await gateway.serve(http, call, perform, situation, concerns=concerns)


def _perform(cloud: AwsCloud, account: str, request: Request) -> Reply:
    scenario = cloud.scenario
    cloud.throttle.admit(account, request, scenario.rate_scale)
    if (request.service, request.action) == ("sts", "GetCallerIdentity"):
        # No policy can deny this one.
        return request.answer({"Account": account, "Arn": _user(account), "UserId": "AIDASANDBOXUSER00000"})
    if request.service == "ec2" and request.form.get("Version") != moto_server.VERSION:
        raise recorded("retired_endpoint", version=request.form.get("Version"))
    if scenario.policy:
        _authorize(cloud.region(account, request.region), request)
    if read := _CATALOGS.get((request.service, request.action)):
        if request.params.get("DryRun"):
            raise recorded("dry_run")
        return _from_catalog(read, request, scenario)
    if request.service != "ec2":
        raise recorded("unknown_action", request.service, action=request.action)
    return ec2.perform(cloud.region(account, request.region), request)


def _from_catalog(read: Callable[[Request, Aws], Json], request: Request, scenario: Aws) -> Reply:
    """Cached, since serializing blocks the one event loop, while AWS's regions answer in parallel."""
    params = request.params | {"StartTime": prices.changes_since(request.params.get("StartTime"))}
    settings = scenario.prices, scenario.quotas, scenario.opted_in, scenario.page_size
    key = repr((request.region, request.action, params, settings))
    if key not in _remembered:
        _remembered[key] = request.answer(read(request, scenario))
    return _remembered[key]


def _authorize(region: Region, request: Request) -> None:
    for need in permissions.needs(request, region):
        if region.scenario.policy and not region.scenario.policy.allows(need):
            words = {"user": _user(region.account), "action": need.action, "resource": need.resource}
            raise recorded("denied", request.service, **words)


def _user(account: str) -> str:
    return f"arn:aws:iam::{account}:user/sandbox"
