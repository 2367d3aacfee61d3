"""EC2's actions on what an account has in a region. What is not named here is moto's alone."""

import base64
import time
from collections.abc import Callable
from datetime import UTC, datetime

from moto.core.types import Base64EncodedString

from sandbox.aws.instance import SPOT_STOPPED, STATE_CODES, Instance
from sandbox.aws.launch import Launch, check_tags, read_user_data
from sandbox.aws.moto_server import INSTANCE_FILTERS
from sandbox.aws.placement import PlacementGroup
from sandbox.aws.region import Region
from sandbox.aws.spot import SpotRequest
from sandbox.aws.wire import AwsError, Json, Request, recorded, tags_for
from sandbox.calls import Reply


def perform(region: Region, request: Request) -> Reply:
    check_tags(request)
    launch = Launch(region, request) if request.action == "RunInstances" else None
    if request.params.get("DryRun"):
        raise recorded("dry_run")
    if launch:
        return request.answer(launch.perform())
    _require_visible(region, request.params)
    reply = _ACTIONS.get(request.action, _forward)(region, request)
    if "SecurityGroup" in request.action and not request.action.startswith("Describe"):
        region.apply_groups()
    return reply


def _forward(region: Region, request: Request) -> Reply:
    return region.forward(request.form)


def _require_visible(region: Region, params: Json) -> None:
    ids = [*params.get("Resources", []), *params.get("GroupIds", []), params.get("GroupId", "")]
    region.find(
        [*params.get("InstanceIds", []), *(id for id in (*ids, params.get("InstanceId", "")) if id[:2] == "i-")]
    )
    for id in ids:
        if time.time() < region.group_visible_at.get(id, 0):
            raise recorded("group_not_found", id=id)


def _describe_instances(region: Region, request: Request) -> Reply:
    params, records = request.params, region.records
    for each in params.get("Filters", []):
        if each["Name"] not in INSTANCE_FILTERS and not each["Name"].startswith("tag:"):
            raise AwsError("InvalidParameterValue", f"The filter '{each['Name']}' is invalid")
    if "InstanceIds" in params and "MaxResults" in params:
        message = "The parameter instancesSet cannot be used with the parameter maxResults"
        raise AwsError("InvalidParameterCombination", message)
    if not 5 <= params.get("MaxResults", 5) <= 1000:
        raise AwsError("InvalidParameterValue", "maxResults must be between 5 and 1000.")
    size = min(params.get("MaxResults", 1000), region.scenario.page_size)
    every = records.reservations
    records.reservations = {
        id: reservation
        for id, reservation in every.items()
        if any(region.is_listed(region.instances[record.id]) for record in reservation.instances)
    }
    try:
        return region.forward(request.form | ({} if "InstanceIds" in params else {"MaxResults": str(size)}))
    finally:
        records.reservations = every


def _stop(region: Region, request: Request) -> Reply:
    instances, force = region.find(request.require("InstanceIds")), request.params.get("Force", False)
    for instance in instances:
        if instance.spot and not instance.spot.is_persistent:
            raise recorded("spot_cannot_stop", id=instance.id)
        if instance.state not in ("running", "stopping", "stopped"):
            raise recorded("wrong_state", id=instance.id, verb="stopped")
        if not instance.can_stop:
            raise recorded("spot_request_state", id=instance.id, verb="stop")

    def stop(instance: Instance) -> None:
        if instance.state == "running" or (force and instance.state == "stopping"):
            instance.stop(force=force)

    return request.answer({"StoppingInstances": _changes(instances, stop)})


def _start(region: Region, request: Request) -> Reply:
    instances = region.find(request.require("InstanceIds"))
    for instance in instances:
        if instance.state not in ("pending", "running", "stopped"):
            raise recorded("wrong_state", id=instance.id, verb="started")
        if instance.state == "stopped":
            has_settled = time.time() >= instance.changed_at + region.scenario.spot_settle_seconds
            # Only EC2 starts an instance that it has interrupted.
            if instance.spot and (instance.reason == SPOT_STOPPED or not has_settled):
                raise recorded("spot_request_state", id=instance.id, verb="start")
            region.require_room(instance.zone, instance.record.instance_type, instance.spot)

    def start(instance: Instance) -> None:
        if instance.state == "stopped":
            instance.start()

    return request.answer({"StartingInstances": _changes(instances, start)})


def _terminate(region: Region, request: Request) -> Reply:
    def terminate(instance: Instance) -> None:
        if instance.state not in ("shutting-down", "terminated"):
            instance.terminate()

    instances = region.find(request.require("InstanceIds"))
    for instance in instances:
        if str(instance.record.disable_api_termination).lower() == "true":
            raise AwsError("OperationNotPermitted", f"The instance '{instance.id}' may not be terminated.")
    return request.answer({"TerminatingInstances": _changes(instances, terminate)})


def _changes(instances: list[Instance], change: Callable[[Instance], None]) -> list[Json]:
    changes = []
    for instance in instances:
        before = instance.state
        change(instance)
        previous, current = ({"Name": name, "Code": STATE_CODES[name]} for name in (before, instance.state))
        changes.append({"InstanceId": instance.id, "PreviousState": previous, "CurrentState": current})
    return changes


def _reboot(region: Region, request: Request) -> Reply:
    for instance in region.find(request.require("InstanceIds")):
        instance.reboot()
    return request.answer({})


def _modify(region: Region, request: Request) -> Reply:
    [instance] = region.find([request.require("InstanceId")])
    named = {*request.params, request.params.get("Attribute", "")}
    if instance.state != "stopped" and named & {"UserData", "userData", "InstanceType", "instanceType"}:
        raise AwsError("IncorrectInstanceState", f"The instance '{instance.id}' is not in the 'stopped' state.")
    if instance.spot and named & {"InstanceInitiatedShutdownBehavior", "instanceInitiatedShutdownBehavior"}:
        raise AwsError("UnsupportedOperation", "Modifying this attribute is not supported for spot instances.")
    if "UserData" in request.params:
        # The metadata service gives the new one. cloud-init has had its first boot, and does not run it.
        encoded = request.form.get("UserData.Value", "")
        instance.metadata.entries["user-data"] = read_user_data(encoded)
        # moto would decode it twice.
        instance.record.user_data = Base64EncodedString(encoded)
        return request.answer({})
    reply = region.forward(request.form)
    instance.apply_groups()
    return reply


def _console_output(region: Region, request: Request) -> Reply:
    [instance] = region.find([request.require("InstanceId")])
    text = instance.guest.console_output() if instance.guest else ""
    output = {"Output": base64.b64encode(text.encode()).decode()} if text else {}
    return request.answer({"InstanceId": instance.id, "Timestamp": datetime.now(UTC), **output})


def _spot_requests(region: Region, ids: list[str]) -> list[SpotRequest]:
    for id in ids:
        request = region.spot_requests.get(id)
        if not request or time.time() < request.created_at + region.scenario.lag_seconds:
            raise AwsError(
                "InvalidSpotInstanceRequestID.NotFound", f"The spot instance request ID '{id}' does not exist"
            )
    return [region.spot_requests[id] for id in ids]


def _describe_spot_requests(region: Region, request: Request) -> Reply:
    def values_of(spot: SpotRequest, name: str) -> object:
        tags = region.tags(spot.id)
        if name.startswith("tag:"):
            return tags.get(name.removeprefix("tag:"))
        return {
            **{"spot-instance-request-id": spot.id, "instance-id": spot.instance_id, "tag-key": list(tags)},
            **{"state": spot.state, "status-code": spot.status, "type": spot.describe({})["Type"]},
        }[name]

    listed = [it for it in region.spot_requests.values() if time.time() >= it.created_at + region.scenario.lag_seconds]
    found = request.filtered(
        _spot_requests(region, request.params.get("SpotInstanceRequestIds", [])) or listed, values_of
    )
    described = [spot.describe(region.tags(spot.id)) for spot in found]
    return request.answer(request.page("SpotInstanceRequests", described, 1000, region.scenario.page_size))


def _cancel_spot_requests(region: Region, request: Request) -> Reply:
    found = _spot_requests(region, request.require("SpotInstanceRequestIds"))
    for spot in found:
        region.cancel(spot)
    cancelled = [{"SpotInstanceRequestId": spot.id, "State": spot.state} for spot in found]
    return request.answer({"CancelledSpotInstanceRequests": cancelled})


def _create_tags(region: Region, request: Request) -> Reply:
    # moto knows nothing of our spot requests, and takes any id for an instance's.
    ids = request.require("Resources")
    _spot_requests(region, [id for id in ids if id.startswith("sir-")])
    if not any(id.startswith("sir-") for id in ids):
        return region.forward(request.form)
    region.records.create_tags(ids, {tag["Key"]: tag.get("Value", "") for tag in request.params["Tags"]})
    return request.answer({})


def _create_group(region: Region, request: Request) -> Reply:
    vpc = region.records.get_default_vpc()
    if "VpcId" not in request.params and not vpc:
        raise recorded("no_default_vpc")
    vpc_id = request.params.get("VpcId") or vpc.id
    if vpc_id not in region.records.vpcs:
        raise AwsError("InvalidVpcID.NotFound", f"The vpc ID '{vpc_id}' does not exist")
    reply = region.forward(request.form | {"VpcId": vpc_id})
    region.group_visible_at[next(reversed(region.records.groups[vpc_id]))] = (
        time.time() + region.scenario.group_lag_seconds
    )
    return reply


def _describe_groups(region: Region, request: Request) -> Reply:
    hidden = [
        (of_vpc, of_vpc.pop(id))
        for of_vpc in region.records.groups.values()
        for id in list(of_vpc)
        if time.time() < region.group_visible_at.get(id, 0)
    ]
    try:
        return region.forward(request.form)
    finally:
        for of_vpc, group in hidden:
            of_vpc[group.id] = group


def _delete_group(region: Region, request: Request) -> Reply:
    for instance in region.alive():
        for group in instance.record.security_groups:
            if group.id == request.params.get("GroupId") or group.name == request.params.get("GroupName"):
                raise recorded("group_in_use", id=group.id)
    return region.forward(request.form)


def _create_placement(region: Region, request: Request) -> Reply:
    group = PlacementGroup.of(request)
    if region.placement_groups.setdefault(group.name, group) is not group:
        raise AwsError("InvalidPlacementGroup.Duplicate", f"The placement group '{group.name}' already exists.")
    region.records.create_tags([group.id], tags_for(request.params, "placement-group"))
    return request.answer({"PlacementGroup": group.describe(region.tags(group.id))})


def _describe_placements(region: Region, request: Request) -> Reply:
    def values_of(group: PlacementGroup, name: str) -> object:
        tags = region.tags(group.id)
        if name.startswith("tag:"):
            return tags.get(name.removeprefix("tag:"))
        return {"group-name": group.name, "state": "available", "strategy": group.strategy, "tag-key": list(tags)}[name]

    named = [region.placement_group(name) for name in request.params.get("GroupNames", region.placement_groups)]
    found = request.filtered(named, values_of)
    return request.answer({"PlacementGroups": [group.describe(region.tags(group.id)) for group in found]})


def _delete_placement(region: Region, request: Request) -> Reply:
    group = region.placement_group(request.require("GroupName"))
    if region.placed_in(group):
        raise AwsError("InvalidPlacementGroup.InUse", f"The placement group '{group.name}' is in use.")
    del region.placement_groups[group.name]
    return request.answer({})


_ACTIONS: dict[str, Callable[[Region, Request], Reply]] = {
    "DescribeInstances": _describe_instances,
    "StopInstances": _stop,
    "StartInstances": _start,
    "TerminateInstances": _terminate,
    "RebootInstances": _reboot,
    "ModifyInstanceAttribute": _modify,
    "GetConsoleOutput": _console_output,
    "DescribeSpotInstanceRequests": _describe_spot_requests,
    "CancelSpotInstanceRequests": _cancel_spot_requests,
    "CreateTags": _create_tags,
    "CreateSecurityGroup": _create_group,
    "DescribeSecurityGroups": _describe_groups,
    "DeleteSecurityGroup": _delete_group,
    "CreatePlacementGroup": _create_placement,
    "DescribePlacementGroups": _describe_placements,
    "DeletePlacementGroup": _delete_placement,
}
