"""What instances.insert accepts."""

import re
import time
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from sandbox.gce.catalog import DEEP_LEARNING_FAMILIES, DEEP_LEARNING_PROJECT, L4, SHAPES, Shape, region_of
from sandbox.gce.errors import Json, invalid, not_found, project_in, refusal
from sandbox.site import parse_rfc3339

_NAME = r"[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"
_DAY = 86_400


class Body(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


_Model = TypeVar("_Model", bound=Body)


def parse(model: type[_Model], body: Any) -> _Model:
    try:
        return model.model_validate(body)
    except ValidationError as error:
        first = error.errors()[0]
        value = "" if first["type"] == "missing" else first["input"]
        raise invalid(".".join(map(str, ["resource", *first["loc"]])), value, f"{first['msg']}.") from None


class Duration(Body):
    seconds: int = 0


class StopAction(Body):
    discard_local_ssd: bool | None = None


class Scheduling(Body):
    model_config = ConfigDict(extra="forbid")

    provisioning_model: Literal["STANDARD", "SPOT", "FLEX_START"] = "STANDARD"
    on_host_maintenance: Literal["MIGRATE", "TERMINATE"] = "MIGRATE"
    automatic_restart: bool | None = None
    preemptible: bool = False
    instance_termination_action: Literal["STOP", "DELETE"] | None = None
    max_run_duration: Duration | None = None
    termination_time: str | None = None
    on_instance_stop_action: StopAction | None = None
    node_affinities: list[Json | None] = []


class InitializeParams(Body):
    source_image: str
    disk_size_gb: int = 100
    disk_type: str = "pd-balanced"


class Disk(Body):
    boot: bool = False
    auto_delete: bool = False
    initialize_params: InitializeParams


class NetworkInterface(Body):
    network: str = "global/networks/default"
    subnetwork: str | None = None
    nic_type: str | None = None
    access_configs: list[Json] = []


class MetadataItem(Body):
    key: str
    value: str = ""


class Metadata(Body):
    items: list[MetadataItem] = []


class Tags(Body):
    items: list[str] = []


class Params(Body):
    request_valid_for_duration: Duration | None = None


class ReservationAffinity(Body):
    consume_reservation_type: str = "ANY_RESERVATION"


class SetMetadata(Metadata):
    fingerprint: str = ""


class SetLabels(Body):
    labels: dict[str, str] = {}
    label_fingerprint: str = ""


class InstanceSpec(Body):
    name: str
    machine_type: str
    disks: list[Disk]
    network_interfaces: list[NetworkInterface]
    description: str = ""
    labels: dict[str, str] = {}
    metadata: Metadata = Metadata()
    tags: Tags = Tags()
    scheduling: Scheduling = Scheduling()
    params: Params = Params()
    reservation_affinity: ReservationAffinity = ReservationAffinity()
    service_accounts: list[Json] = []
    deletion_protection: bool = False

    @property
    def type_name(self) -> str:
        return self.machine_type.rpartition("/")[2]


def check_name(field: str, name: str) -> None:
    if not re.fullmatch(_NAME, name):
        raise invalid(field, name, f"Must be a match of regex '{_NAME}'")


def check_labels(labels: dict[str, str]) -> None:
    if len(labels) > 64:
        raise invalid("resource.labels", "", "At most 64 labels are allowed.")
    for key, value in labels.items():
        if not re.fullmatch(r"[a-z][a-z0-9_-]{0,62}", key):
            raise invalid("resource.labels", "", f"Label key '{key}' violates format constraints.")
        if not re.fullmatch(r"[a-z0-9_-]{0,63}", value):
            raise invalid("resource.labels", "", f"Label value '{value}' violates format constraints.")


def check_instance(spec: InstanceSpec, zone: str) -> None:
    check_name("resource.name", spec.name)
    check_labels(spec.labels)
    for tag in spec.tags.items:
        check_name("resource.tags.items", tag)
    keys = [item.key for item in spec.metadata.items]
    if len(set(keys)) < len(keys) or any(len(item.value.encode()) > 262_144 for item in spec.metadata.items):
        raise invalid("resource.metadata", "", "Keys must be unique, and values at most 256 KB.")
    if not spec.network_interfaces:
        raise invalid("resource.networkInterfaces", "", "At least one network interface is required.")
    subnet = spec.network_interfaces[0].subnetwork
    if subnet is not None and not re.search(f"(^|/)regions/{region_of(zone)}/subnetworks/{_NAME}$", subnet):
        why = f"The URL is malformed, or not in region '{region_of(zone)}'."
        raise invalid("resource.networkInterfaces[0].subnetwork", subnet, why)
    if subnet is not None and project_in(subnet) != project_in(spec.network_interfaces[0].network):
        raise invalid("resource.networkInterfaces[0].subnetwork", subnet, "It is not a subnetwork of the network.")
    shape = _shape(spec, zone)
    _check_boot_disk(spec, shape, zone)
    _check_scheduling(spec, shape)


def _shape(spec: InstanceSpec, zone: str) -> Shape:
    field = "resource.machineType"
    if not f"/{spec.machine_type}".endswith(f"/zones/{zone}/machineTypes/{spec.type_name}"):
        raise invalid(field, spec.machine_type, f"The URL is malformed, or not in zone '{zone}'.")
    shape = SHAPES.get(spec.type_name)
    if shape is None or zone not in shape.card.zones:
        why = f"Machine type with name '{spec.type_name}' does not exist in zone '{zone}'."
        raise invalid(field, spec.machine_type, why)
    return shape


def _check_boot_disk(spec: InstanceSpec, shape: Shape, zone: str) -> None:
    if not spec.disks or not spec.disks[0].boot:
        raise invalid("resource.disks", "", "The first disk must be a boot disk.")
    disk, field = spec.disks[0].initialize_params, "resource.disks[0].initializeParams"
    kind = disk.disk_type.rpartition("/")[2]
    if "disk_type" in disk.model_fields_set and not disk.disk_type.endswith(f"zones/{zone}/diskTypes/{kind}"):
        raise invalid(f"{field}.diskType", disk.disk_type, f"The URL is malformed, or not in zone '{zone}'.")
    if kind in shape.card.refused_disks:
        raise refusal(400, "badRequest", f"{kind} disk type cannot be used by {spec.type_name} machine type.")
    if disk.disk_size_gb < 100:
        why = "Requested disk size cannot be smaller than the image size (100 GB)"
        raise invalid(f"{field}.diskSizeGb", disk.disk_size_gb, why)
    if "global/images/" not in disk.source_image:
        raise invalid(f"{field}.sourceImage", disk.source_image, "The URL is malformed.")
    if f"projects/{DEEP_LEARNING_PROJECT}/" in disk.source_image:
        family = disk.source_image.partition("/family/")[2]
        if family and family not in DEEP_LEARNING_FAMILIES:
            raise not_found(disk.source_image)
        if shape.card is L4:
            raise invalid(f"{field}.sourceImage", disk.source_image, "G2 cannot boot Deep Learning VM images.")


def _check_scheduling(spec: InstanceSpec, shape: Shape) -> None:
    plan = spec.scheduling
    model, action = plan.provisioning_model, plan.instance_termination_action
    limit = _time_limit(plan)
    timed, flex = limit is not None, model == "FLEX_START"
    discards = plan.on_instance_stop_action and plan.on_instance_stop_action.discard_local_ssd
    wait = spec.params.request_valid_for_duration
    for broken, why in (
        (
            (shape.gpus or model != "STANDARD") and plan.on_host_maintenance != "TERMINATE",
            "Instances with GPUs, and preemptible ones, need onHostMaintenance TERMINATE.",
        ),
        (
            spec.type_name.startswith("e2-") and model == "STANDARD" and plan.on_host_maintenance == "TERMINATE",
            "e2 instances do not support onHostMaintenance=TERMINATE unless they are preemptible.",
        ),
        (flex and not shape.gpus, f"{spec.type_name} is not sold as FLEX_START."),
        (
            model == "STANDARD" and not shape.on_demand,
            f"{spec.type_name} is sold as SPOT or FLEX_START only.",
        ),
        (model == "SPOT" and plan.automatic_restart, "Spot instances cannot restart automatically."),
        (plan.max_run_duration and plan.termination_time, "Set one of maxRunDuration and terminationTime."),
        (
            limit is not None and not 30 <= limit <= 120 * _DAY,
            "A time limit runs from 30 seconds to 120 days.",
        ),
        (timed and not action and model != "SPOT", "A time limit needs an instanceTerminationAction."),
        (action and not timed and model == "STANDARD", "instanceTerminationAction needs a time limit."),
        (
            timed and action != "DELETE" and shape.local_ssds and not discards,
            "A timed STOP with Local SSD needs onInstanceStopAction.discardLocalSsd.",
        ),
        (
            action == "DELETE" and plan.on_instance_stop_action,
            "onInstanceStopAction does not go with DELETE.",
        ),
        (
            flex and not (plan.max_run_duration and 600 <= plan.max_run_duration.seconds <= 7 * _DAY),
            "FLEX_START needs a maxRunDuration from 600 seconds to 7 days.",
        ),
        (flex and wait is None, "FLEX_START needs params.requestValidForDuration."),
        (
            wait and wait.seconds and not 90 <= wait.seconds <= 7200,
            "params.requestValidForDuration must be 0, or from 90 to 7200 seconds.",
        ),
        (
            flex and spec.reservation_affinity.consume_reservation_type != "NO_RESERVATION",
            "FLEX_START needs reservationAffinity NO_RESERVATION.",
        ),
    ):
        if broken:
            raise invalid("resource.scheduling", model, why)


def _time_limit(plan: Scheduling) -> float | None:
    try:
        end = deadline(plan, now := time.time())
    except ValueError:
        raise invalid("resource.scheduling.terminationTime", plan.termination_time, "Must be RFC 3339.") from None
    return None if end is None else round(end - now, 3)


def deadline(plan: Scheduling, started: float) -> float | None:
    if plan.max_run_duration:
        return started + plan.max_run_duration.seconds
    return parse_rfc3339(plan.termination_time) if plan.termination_time else None
