"""The project's VMs: stock, quota, and each one's way from insert to deletion."""

import asyncio
import itertools
import time
from ipaddress import ip_address

from sandbox.calls import Refusal
from sandbox.credentials import GOOGLE_HOST_PROJECT, GOOGLE_PROJECT
from sandbox.gce import errors, rules
from sandbox.gce.catalog import DISK_METRIC, GLOBAL_METRIC, metric_of, region_of
from sandbox.gce.errors import PROJECT, Json, OperationFailure, project_in
from sandbox.gce.firewalls import Firewalls, Source, network_link
from sandbox.gce.operations import Operations, numeric_id
from sandbox.gce.policies import Policies
from sandbox.gce.section import Gcp, SeededInstance
from sandbox.gce.vm import Vm, fingerprint
from sandbox.machines.machine import Gpus, Machine, describe
from sandbox.machines.sshd import LOOPBACK, reserve
from sandbox.site import Site

_AMPLE_QUOTA = 1e6
# How long the shutdown script may take.
_STOP_SECONDS, _PREEMPTION_SECONDS = 90, 30


class ComputeCloud:
    def __init__(self, site: Site) -> None:
        self.site = site
        self._bad_hosts = 0
        # Port 22 needs root, so every VM listens on this one, at an address of its own.
        self._port_holder = reserve()
        self.ssh_port: int = self._port_holder.getsockname()[1]
        self.vms: dict[str, Vm] = {}
        self.operations = Operations(site)
        self.firewalls_of = {
            project: Firewalls(self.operations, self.ssh_port, self._apply_firewalls, project)
            for project in (GOOGLE_PROJECT, GOOGLE_HOST_PROJECT)
        }
        self.policies = Policies(
            self.operations, lambda path: [vm.path for vm in self.vms.values() if path in vm.policies]
        )

    def configure(self, scenario: Gcp) -> None:
        self._bad_hosts = scenario.bad_hosts
        for seed in scenario.instances:
            vm = _seeded(seed)
            self.vms.setdefault(vm.path, vm)
        self.firewalls_of[GOOGLE_PROJECT].seed(scenario.firewalls)
        self._apply_firewalls()

    def denied(self, project: str) -> list[str]:
        return self.site.section(Gcp).denied_permissions.get(project, [])

    def close(self) -> None:
        for vm in list(self.vms.values()):
            self.remove(vm)
        self._port_holder.close()

    def get(self, zone: str, name: str) -> Vm:
        for vm in self.vms.values():
            if vm.zone == zone and name in (vm.spec.name, vm.id):
                return vm
        raise errors.not_found(f"{PROJECT}/zones/{zone}/instances/{name}")

    def quota(self, metric: str, region: str | None) -> Json:
        here = [vm for vm in self.vms.values() if region in (None, region_of(vm.zone))]
        if metric == DISK_METRIC:
            usage = sum(vm.disk_gb for vm in here if vm.started_at)
        else:
            holders = [vm for vm in here if vm.status in ("RUNNING", "STOPPING")]
            usage = sum(vm.shape.gpus for vm in holders if metric in (GLOBAL_METRIC, self._gpu_metric(vm)))
        limit = self.site.section(Gcp).quotas.get(metric, _AMPLE_QUOTA)
        return {"metric": metric, "limit": limit, "usage": float(usage)}

    def _gpu_metric(self, vm: Vm) -> str:
        """In a project that has no preemptible quota, spot and flex-start draw on the standard one."""
        granted = self.site.section(Gcp).quotas.get(metric_of(vm.shape.card, preemptible=True)) != 0
        return metric_of(vm.shape.card, preemptible=granted and vm.spec.scheduling.provisioning_model != "STANDARD")

    def insert(self, zone: str, body: object, request_id: str | None) -> Json:
        spec = rules.parse(rules.InstanceSpec, body)
        rules.check_instance(spec, zone)
        vm = Vm(spec, zone)
        if vm.path in self.vms:
            raise errors.already_exists(f"{PROJECT}/{vm.path}")
        # Visible from now on, even if the operation then finds no GPU.
        self.vms[vm.path] = vm
        return self.operations.begin("insert", vm.path, vm.id, request_id, lambda: self.create(vm))

    async def create(self, vm: Vm) -> None:
        try:
            await self._wait_for_gpus(vm)
        except OperationFailure:
            self.remove(vm)
            raise
        vm.bad_host = self._bad_hosts > 0
        self._bad_hosts -= vm.bad_host
        if not self.site.section(Gcp).records_only:
            gpus = Gpus(vm.shape.gpus, vm.shape.card.name, vm.shape.card.memory_mib)
            vm.machine = Machine(self.site, "gcp", vm.id, gpus, lambda word: self._on_signal(vm, word))
            if vm.private_address:
                vm.machine.join_network(vm.private_address, lambda source: self._admits(vm, source))
        self.power_on(vm)

    def start(self, vm: Vm, request_id: str | None) -> Json:
        self._require_settled(vm)
        if (rules.deadline(vm.spec.scheduling, now := time.time()) or now) < now:
            raise errors.refusal(400, "badRequest", "The instance's terminationTime is in the past.")

        async def work() -> None:
            if vm.status != "RUNNING":
                self._claim_gpus(vm)
                self.power_on(vm)

        return self.operations.begin("start", vm.path, vm.id, request_id, work)

    def stop(self, vm: Vm, discard_local_ssd: str | None, request_id: str | None) -> Json:
        self._require_settled(vm)
        if vm.shape.local_ssds and discard_local_ssd is None:
            raise Refusal(errors.recorded("stop_needs_discard"))
        if vm.status == "RUNNING":
            vm.status = "STOPPING"

        async def work() -> None:
            await vm.run_shutdown_script(_STOP_SECONDS)
            self.power_off(vm)

        return self.operations.begin("stop", vm.path, vm.id, request_id, work)

    async def preempt(self, vm: Vm) -> None:
        self.operations.note("compute.instances.preempted", vm.path, vm.id)
        vm.status = "STOPPING"
        await vm.run_shutdown_script(_PREEMPTION_SECONDS)
        (self.remove if vm.spec.scheduling.instance_termination_action == "DELETE" else self.power_off)(vm)

    def delete(self, vm: Vm, request_id: str | None) -> Json:
        if vm.spec.deletion_protection:
            raise errors.invalid("resource.deletionProtection", "true", "The resource is protected.")
        self.power_off(vm)
        vm.is_being_deleted, vm.status = True, "STOPPING"
        seconds = self.site.section(Gcp).delete_seconds

        async def work() -> None:
            await asyncio.sleep(seconds)
            self.remove(vm)

        return self.operations.begin("delete", vm.path, vm.id, request_id, work)

    def set_labels(self, vm: Vm, body: object, request_id: str | None) -> Json:
        asked = rules.parse(rules.SetLabels, body)
        rules.check_labels(asked.labels)
        if asked.label_fingerprint != fingerprint(vm.spec.labels):
            raise errors.refusal(412, "conditionNotMet", "Labels fingerprint either invalid or out of date")

        async def work() -> None:
            vm.spec.labels = asked.labels

        return self.operations.begin("setLabels", vm.path, vm.id, request_id, work)

    def set_metadata(self, vm: Vm, body: object, request_id: str | None) -> Json:
        asked = rules.parse(rules.SetMetadata, body)
        if asked.fingerprint != vm.resource()["metadata"]["fingerprint"]:
            raise errors.refusal(412, "conditionNotMet", "Supplied fingerprint does not match current metadata")

        async def work() -> None:
            vm.spec.metadata.items = asked.items

        return self.operations.begin("setMetadata", vm.path, vm.id, request_id, work)

    def power_on(self, vm: Vm) -> None:
        vm.status, vm.started_at = "RUNNING", time.time()
        vm.deadline = rules.deadline(vm.spec.scheduling, vm.started_at)
        if vm.machine:
            if vm.spec.network_interfaces[0].access_configs:
                vm.address = self._free_address()
            self._boot(vm, vm.machine)

    def power_off(self, vm: Vm) -> None:
        if vm.status != "TERMINATED" and not vm.is_being_deleted:
            vm.status, vm.stopped_at = "TERMINATED", time.time()
        vm.booted, vm.address, vm.deadline = False, None, None
        if vm.machine:
            vm.machine.power_off()

    def reboot(self, vm: Vm) -> None:
        """The guest starts again. The address, the deadline and lastStartTimestamp stay."""
        if vm.machine:
            vm.booted = False
            vm.machine.power_off()
            self._boot(vm, vm.machine)

    def remove(self, vm: Vm) -> None:
        if self.vms.get(vm.path) is vm:
            del self.vms[vm.path]
            vm.is_being_deleted = True
            if vm.machine:
                vm.machine.destroy()

    def describe(self) -> list[Json]:
        return [
            {
                "lane": "gcp",
                "id": vm.id,
                "name": vm.spec.name,
                "status": "stopped" if vm.status in ("TERMINATED", "SUSPENDED") else "running",
                "gpuCount": vm.shape.gpus,
                "gpuType": vm.shape.card.name,
                "zone": vm.zone,
                "machineType": vm.spec.type_name,
                "provisioningModel": vm.spec.scheduling.provisioning_model,
                "marker": vm.spec.labels,
                **describe(vm.machine),
                "seeded": vm.seeded,
            }
            for vm in self.vms.values()
        ]

    def _require_settled(self, vm: Vm) -> None:
        if vm.is_being_deleted or vm.status in ("PENDING", "PROVISIONING"):
            raise errors.refusal(400, "resourceNotReady", f"The resource '{PROJECT}/{vm.path}' is not ready")

    async def _wait_for_gpus(self, vm: Vm) -> None:
        """Flex-start may queue, for quota too, until its wait runs out or the VM is deleted."""
        wait = vm.spec.params.request_valid_for_duration
        give_up = time.monotonic() + (wait.seconds if wait else 0)
        while True:
            try:
                return self._claim_gpus(vm)
            except OperationFailure:
                if vm.is_being_deleted or time.monotonic() >= give_up:
                    raise
            vm.status = "PENDING"
            await asyncio.sleep(0.1)

    def _claim_gpus(self, vm: Vm) -> None:
        if vm.is_being_deleted:
            gone = {
                "code": "RESOURCE_NOT_FOUND",
                "message": f"The resource '{PROJECT}/{vm.path}' was not found",
            }
            status = {"httpErrorStatusCode": 404, "httpErrorMessage": "NOT FOUND"}
            raise OperationFailure({**status, "error": {"errors": [gone]}})
        for metric, region, amount in (
            (GLOBAL_METRIC, None, vm.shape.gpus),
            (self._gpu_metric(vm), region_of(vm.zone), vm.shape.gpus),
            (DISK_METRIC, region_of(vm.zone), 0 if vm.started_at else vm.disk_gb),
        ):
            quota = self.quota(metric, region)
            if amount and quota["usage"] + amount > quota["limit"]:
                raise errors.quota_exceeded(metric, quota["limit"], region)
        offer = f"{vm.zone}/{vm.spec.type_name}/{vm.spec.scheduling.provisioning_model}"
        scenario = self.site.section(Gcp)
        up = sum(it.zone == vm.zone and it.status == "RUNNING" for it in self.vms.values())
        if not scenario.in_stock(offer) or (scenario.capacity is not None and up >= scenario.capacity):
            raise OperationFailure(errors.recorded("stockout", vm.zone, vm.spec.name).body)

    def _boot(self, vm: Vm, machine: Machine) -> None:
        def run_guest() -> None:
            vm.run_guest(machine, self.site.section(Gcp))
            self._apply_firewalls()

        machine.power_on()
        if vm.deadline:
            end = self.remove if vm.spec.scheduling.instance_termination_action == "DELETE" else self.power_off
            machine.after(vm.deadline - time.time(), lambda: end(vm))
        if not vm.bad_host:
            vm.run_cloud_init(machine)
            machine.after(self.site.section(Gcp).boot_seconds, run_guest)

    def _on_signal(self, vm: Vm, word: str) -> None:
        if word == "poweroff":
            self.power_off(vm)
        elif word == "reboot":
            self.reboot(vm)

    def _free_address(self) -> str:
        """127.0.0.1 first, which is the only loopback address that macOS has."""
        taken = {vm.address for vm in self.vms.values()}
        addresses = (str(ip_address(LOOPBACK) + offset) for offset in itertools.count())
        return next(address for address in addresses if address not in taken)

    def _admits(self, vm: Vm, address: str) -> bool:
        network = vm.spec.network_interfaces[0].network
        source = next((it for it in self.vms.values() if it.private_address == address), None)
        firewalls = self.firewalls_of.get(project_in(network))
        if not (source and firewalls):
            return False
        if network_link(source.spec.network_interfaces[0].network) != network_link(network):
            return False
        default_rule = self.site.section(Gcp).default_allow_internal
        peer = Source(address, source.spec.tags.items)
        return firewalls.admit_peer(network, vm.spec.tags.items, peer, default_rule=default_rule)

    def _apply_firewalls(self) -> None:
        self.site.network.apply_rules()
        for vm in self.vms.values():
            if vm.machine and vm.booted and vm.address:
                network, default_rule = vm.spec.network_interfaces[0].network, self.site.section(Gcp).default_allow_ssh
                firewalls = self.firewalls_of.get(project_in(network))
                if firewalls and firewalls.admit_ssh(network, vm.spec.tags.items, default_rule=default_rule):
                    vm.machine.open_ssh(vm.address, self.ssh_port)
                else:
                    vm.machine.sshd.close()


def _seeded(seed: SeededInstance) -> Vm:
    body = {
        "name": seed.name,
        "machineType": seed.machine_type,
        "labels": seed.labels,
        "disks": [{"boot": True, "initializeParams": {"sourceImage": f"{PROJECT}/global/images/seeded"}}],
        "networkInterfaces": [{}],
    }
    spec = rules.InstanceSpec.model_validate(body)
    return Vm(spec, seed.zone, str(seed.id or numeric_id()), seed.status, started_at=time.time(), seeded=True)
