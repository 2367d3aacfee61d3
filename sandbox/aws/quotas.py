"""The quotas of vCPUs, and Service Quotas' view of them."""

from sandbox.aws.section import QUOTA_CODES, Aws
from sandbox.aws.wire import AwsError, Json, Request

_AMPLE = 100_000.0
_NAMES = {
    code: name
    for family, (on_demand, spot) in QUOTA_CODES.items()
    for code, name in (
        (on_demand, f"Running On-Demand {family} instances"),
        (spot, f"All {family} Spot Instance Requests"),
    )
}


def code_of(type_name: str, *, spot: bool) -> str:
    graphics, performance, standard = QUOTA_CODES.values()
    return (graphics if type_name.startswith(("g", "vt")) else performance if type_name[0] == "p" else standard)[spot]


def limit(region: str, code: str, scenario: Aws) -> float:
    return scenario.quotas.get(f"{region}/{code}", scenario.quotas.get(code, _AMPLE))


def get_quota(request: Request, scenario: Aws) -> Json:
    code = _known_code(request)
    return {"Quota": _describe(code, limit(request.region, code, scenario))}


def get_default_quota(request: Request, _: Aws) -> Json:
    code = _known_code(request)
    return {"Quota": _describe(code, 5.0 if "Standard" in _NAMES[code] else 0.0)}


def list_quotas(request: Request, scenario: Aws) -> Json:
    codes = [code for code in _NAMES if request.params.get("QuotaCode", code) == code]
    quotas = [_describe(code, limit(request.region, code, scenario)) for code in codes]
    return request.page("Quotas", quotas if request.require("ServiceCode") == "ec2" else [], 100, scenario.page_size)


def _known_code(request: Request) -> str:
    if request.require("ServiceCode") != "ec2" or request.require("QuotaCode") not in _NAMES:
        raise AwsError("NoSuchResourceException", "The request failed because the specified quota does not exist.")
    return str(request.params["QuotaCode"])


def _describe(code: str, value: float) -> Json:
    names = {"ServiceCode": "ec2", "QuotaCode": code, "QuotaName": _NAMES[code]}
    return names | {"Value": value, "Unit": "None", "Adjustable": True, "GlobalQuota": False}
