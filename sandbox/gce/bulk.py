"""instances.bulkInsert: many identical VMs in one zone, which are deleted again if too few can be made."""

import asyncio

from pydantic import Field

from sandbox.gce import errors, rules
from sandbox.gce.catalog import region_of
from sandbox.gce.cloud import ComputeCloud
from sandbox.gce.errors import PROJECT, Json, OperationFailure
from sandbox.gce.operations import numeric_id
from sandbox.gce.policies import policy_path
from sandbox.gce.section import Gcp
from sandbox.gce.vm import Vm

_FIELD = "resource.instanceProperties"


class _Bulk(rules.Body):
    count: int = Field(ge=1, le=5000)
    min_count: int | None = Field(default=None, ge=1)
    instance_properties: Json
    per_instance_properties: dict[str, Json]


def bulk_insert(cloud: ComputeCloud, zone: str, body: object, request_id: str | None) -> Json:
    asked, scenario = rules.parse(_Bulk, body), cloud.site.section(Gcp)
    least = asked.min_count or asked.count
    if len(asked.per_instance_properties) != asked.count or least > asked.count:
        raise errors.invalid("resource.count", asked.count, "It must be the number of names, and at least minCount.")
    vms = [Vm(_spec(name, asked.instance_properties, zone), zone) for name in asked.per_instance_properties]
    policies = [policy_path(region_of(zone), name) for name in asked.instance_properties.get("resourcePolicies", [])]
    for path in policies:
        cloud.policies.check_use(path, vms[0].spec, zone, is_refused=scenario.refuses_placement)
    for vm in vms:
        if vm.path in cloud.vms:
            raise errors.already_exists(f"{PROJECT}/{vm.path}")

    async def work() -> None:
        made, causes = [], []
        for vm in vms:
            vm.policies, vm.private_address = policies, cloud.site.network.new_address()
            cloud.vms[vm.path] = vm
            try:
                await cloud.create(vm)
                made.append(vm)
            except OperationFailure as failure:
                causes.append(failure.fields)
            await asyncio.sleep(scenario.bulk_gap_seconds)
        if len(made) < least:
            for vm in made if scenario.rolls_back else ():
                cloud.remove(vm)
            text = f"Requested minimum count of {least} VMs could not be created"
            summary = {"code": "VM_MIN_COUNT_NOT_REACHED", "message": text}
            raise OperationFailure(causes[0] | {"error": {"errors": [summary, *causes[0]["error"]["errors"]]}})

    return cloud.operations.begin("bulkInsert", f"zones/{zone}/instances/bulkInsert", numeric_id(), request_id, work)


def _spec(name: str, properties: Json, zone: str) -> rules.InstanceSpec:
    """As in a template, the types of the machine and its disks are names, and not URLs."""
    for key in ("name", "params"):
        if key in properties:
            raise errors.invalid(f"{_FIELD}.{key}", "", "Cannot find field.")
    spec = rules.parse(rules.InstanceSpec, properties | {"name": name})
    disks = [disk.initialize_params for disk in spec.disks]
    for given in (spec.machine_type, *(disk.disk_type for disk in disks), *properties.get("resourcePolicies", [])):
        if "/" in given:
            raise errors.invalid(_FIELD, given, "Must be a name, and not a URL.")
    spec.machine_type = f"zones/{zone}/machineTypes/{spec.machine_type}"
    for disk in disks:
        disk.disk_type = f"zones/{zone}/diskTypes/{disk.disk_type}"
    rules.check_instance(spec, zone)
    return spec
