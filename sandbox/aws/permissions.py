"""What IAM must allow for a call: an action on each resource that it touches, with the condition keys of each."""

from collections.abc import Iterator

from sandbox.aws.policy import Need
from sandbox.aws.region import Region
from sandbox.aws.wire import Json, Request, tags_for

_TYPES = {
    "i": "instance",
    "sg": "security-group",
    "vol": "volume",
    "sir": "spot-instances-request",
    "key": "key-pair",
    "pg": "placement-group",
    "subnet": "subnet",
    "vpc": "vpc",
    "eni": "network-interface",
    "eipalloc": "elastic-ip",
}
_CREATES = {
    "CreateSecurityGroup": "security-group",
    "ImportKeyPair": "key-pair",
    "AllocateAddress": "elastic-ip",
    "CreatePlacementGroup": "placement-group",
}
_ID_LISTS = ("InstanceIds", "SpotInstanceRequestIds", "Resources")
_IDS = ("InstanceId", "GroupId", "VolumeId", "VpcId", "KeyPairId", "AllocationId")

Context = dict[str, list[str]]


def needs(request: Request, region: Region) -> Iterator[Need]:
    action, common = f"{request.service}:{request.action}", {"aws:requestedregion": [region.name]}
    for resource, context in _resources(request, region) or [("*", {})]:
        yield Need(action, resource, common | context)
    if (image := request.params.get("ImageId", "")).startswith("resolve:ssm:"):
        # EC2 reads the parameter as the caller.
        yield Need("ssm:GetParameters", _parameter(region, image.removeprefix("resolve:ssm:")), common)
    for each in request.params.get("TagSpecifications", []):
        tags = _asked(tags_for(request.params, each["ResourceType"]))
        context = common | tags | {"ec2:createaction": [request.action]}
        yield Need("ec2:CreateTags", _arn(region, each["ResourceType"], "*"), context)


def _resources(request: Request, region: Region) -> list[tuple[str, Context]]:
    params = request.params
    if request.service == "ssm":
        names = params.get("Names", [params.get("Name", "")])
        return [(_parameter(region, name), {}) for name in names]
    if request.action == "GetServiceQuota":
        return [(f"arn:aws:servicequotas:{region.name}:{region.account}:ec2/{params.get('QuotaCode')}", {})]
    if request.service != "ec2" or request.action.startswith("Describe"):
        return []
    if request.action == "RunInstances":
        return _of_launch(params, region)
    ids = [*(id for name in _ID_LISTS for id in params.get(name, [])), *(params[it] for it in _IDS if it in params)]
    asked = _asked({tag["Key"]: tag.get("Value", "") for tag in params.get("Tags", [])})
    resources = [(arn, context | asked) for arn, context in (_existing(region, id) for id in ids)]
    if request.action in _CREATES:
        resources.append(_new(region, params, _CREATES[request.action]))
    if request.action == "CreateSecurityGroup" and "VpcId" not in params:
        resources.append((_arn(region, "vpc", "*"), {}))
    if request.action == "DeletePlacementGroup":
        resources.append(_placement_group(region, params.get("GroupName", "")))
    if request.action == "DeleteKeyPair" and (pair := region.records.key_pairs.get(params.get("KeyName"))):
        resources.append(_existing(region, pair.id))
    if request.action == "AuthorizeSecurityGroupIngress" and "TagSpecifications" in params:
        resources.append(_new(region, params, "security-group-rule"))
    return resources


def _of_launch(params: Json, region: Region) -> list[tuple[str, Context]]:
    interface: Json = next(iter(params.get("NetworkInterfaces", [])), {})
    groups = [*params.get("SecurityGroupIds", []), *interface.get("Groups", [])] or ["sg-default"]
    is_spot = "InstanceMarketOptions" in params
    disks = [mapping.get("Ebs", {}) for mapping in params.get("BlockDeviceMappings", [])] or [{}]
    instance = {
        "ec2:instancetype": [params.get("InstanceType", "")],
        "ec2:instancemarkettype": ["spot" if is_spot else "on-demand"],
        "ec2:metadatahttptokens": [params.get("MetadataOptions", {}).get("HttpTokens", "optional")],
        "ec2:instanceprofile": list(params.get("IamInstanceProfile", {}).values()),
    }
    pair = region.records.key_pairs.get(params.get("KeyName"))
    return [
        _new(region, params, "instance", instance),
        *(_new(region, params, "volume", {"ec2:encrypted": [str(it.get("Encrypted", False)).lower()]}) for it in disks),
        _new(region, params, "network-interface"),
        # AWS evaluates a spot request only when the launch tags it.
        *([_new(region, params, "spot-instances-request")] if tags_for(params, "spot-instances-request") else []),
        (f"arn:aws:ec2:{region.name}::image/{params.get('ImageId')}", {"ec2:owner": ["amazon"]}),
        _existing(region, params.get("SubnetId") or interface.get("SubnetId") or "subnet-default"),
        *(_existing(region, group) for group in groups),
        *([_existing(region, pair.id)] if pair else []),
        *([_placement_group(region, name)] if (name := params.get("Placement", {}).get("GroupName")) else []),
    ]


def _placement_group(region: Region, name: str) -> tuple[str, Context]:
    """Its ARN has its name, and not its id."""
    group = region.placement_groups.get(name)
    return _arn(region, "placement-group", name), _existing(region, group.id)[1] if group else {}


def _new(region: Region, params: Json, kind: str, context: Context | None = None) -> tuple[str, Context]:
    return _arn(region, kind, "*"), _asked(tags_for(params, kind)) | (context or {})


def _existing(region: Region, id: str) -> tuple[str, Context]:
    tags = region.tags(id)
    context = {f"{owner}:resourcetag/{key.lower()}": [tags[key]] for key in tags for owner in ("aws", "ec2")}
    return _arn(region, _TYPES.get(id.partition("-")[0], "unknown"), id), context


def _asked(tags: dict[str, str]) -> Context:
    return {f"aws:requesttag/{key.lower()}": [value] for key, value in tags.items()} | {"aws:tagkeys": list(tags)}


def _arn(region: Region, kind: str, id: str) -> str:
    return f"arn:aws:ec2:{region.name}:{region.account}:{kind}/{id}"


def _parameter(region: Region, name: str) -> str:
    """A public parameter belongs to no account."""
    return f"arn:aws:ssm:{region.name}::parameter{name}"
