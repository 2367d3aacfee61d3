"""A VM as we ask for it, and as Compute describes it."""

import re
from datetime import datetime
from typing import Any

from gpuladder.config.google import STORAGE_SCOPE
from gpuladder.config.settings import CommonSettings
from gpuladder.core.names import as_label
from gpuladder.core.order import Order
from gpuladder.core.policy import DAY
from gpuladder.core.records import Machine, Marker, Record, Rung, Status, WatchdogStart
from gpuladder.core.results_url import service_account_of
from gpuladder.lanes.gcp.networks import network_of
from gpuladder.lanes.gcp.settings import GcpSettings
from gpuladder.lanes.gcp.shapes import ALL_SHAPES, DISK_DOLLARS_PER_GB_HOUR, region_of
from gpuladder.lanes.gcp.spec import SPEC
from gpuladder.remote.vm_scripts import no_upgrades, shutdown_script

USER = "gpuladder"
MARKER_PREFIX = "gpuladder-"
# Among the options of a member of a group: the name of its placement policy.
PLACEMENT = "placement"
CPU_IMAGE = "projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64"

_STATUS: dict[str, Status] = {
    "RUNNING": "running",
    "STOPPING": "stopping",
    "PENDING_STOP": "stopping",
    "SUSPENDING": "stopping",
    "DEPROVISIONING": "stopping",
    "STOPPED": "stopped",
    "SUSPENDED": "stopped",
    "TERMINATED": "stopped",
}


def network_tag(token: str) -> str:
    """Ties a firewall rule to one stack's VM."""
    return f"gpuladder-{token}"


def network_path(project: str | None, network: str) -> str:
    return network if "/" in network else f"projects/{project}/global/networks/{network}"


def insert_body(name: str, rung: Rung, zone: str, order: Order, marker: Marker, workspace: str) -> dict[str, Any]:
    settings, gcp, model = CommonSettings.of(order.settings), GcpSettings.of(order.settings), rung.options["model"]
    shape = ALL_SHAPES[rung.options["machineType"]]
    network = network_of(gcp.gcp_project or "", gcp.gcp_network, gcp.gcp_subnetwork)
    interface: dict[str, Any] = {
        "network": network_path(network.project, network.name),
        "accessConfigs": [{"type": "ONE_TO_ONE_NAT"}],
    }
    if subnet := gcp.gcp_subnetwork:
        interface["subnetwork"] = network.subnet_path(subnet, region_of(zone))
    if shape.needs_gvnic:
        interface["nicType"] = "GVNIC"
    scheduling: dict[str, Any] = {
        "provisioningModel": model,
        # Only a VM with no GPU can be moved, and an E2 that is not spot must be.
        "onHostMaintenance": "TERMINATE" if shape.count or model == "SPOT" else "MIGRATE",
        "automaticRestart": False,
        "maxRunDuration": {"seconds": str(round(settings.ceiling_days * DAY))},
        # Neither the time limit nor a preemption may take the disk, which may hold work.
        "instanceTerminationAction": "STOP",
    }
    if shape.local_ssd:
        scheduling["onInstanceStopAction"] = {"discardLocalSsd": True}
    metadata = {
        "enable-oslogin": "FALSE",
        # Or everyone with a key in the project could log in, with sudo, and read the .env.
        "block-project-ssh-keys": "TRUE",
        "enable-guest-attributes": "TRUE",
        "ssh-keys": f"{USER}:{order.lease.public_key} {USER}",
        "startup-script": startup_script(order.watchdog_start(marker), workspace),
        "shutdown-script": shutdown_script(workspace, USER, SPEC.watchdog),
    }
    disk = {
        "sourceImage": gcp.gcp_image if shape.count or settings.was_given("gcpImage") else CPU_IMAGE,
        "diskSizeGb": str(gcp.gcp_disk_gb),
        "diskType": f"zones/{zone}/diskTypes/{shape.disk_type}",
    }
    body = {
        "name": name,
        "machineType": f"zones/{zone}/machineTypes/{shape.machine_type}",
        "disks": [{"boot": True, "autoDelete": True, "initializeParams": disk}],
        "networkInterfaces": [interface],
        "scheduling": scheduling,
        "labels": {key: as_label(value) for key, value in marker.fields(MARKER_PREFIX).items()},
        "tags": {"items": [network_tag(marker.token)]},
        "metadata": {"items": [{"key": key, "value": value} for key, value in metadata.items()]},
    }
    if account := service_account_of(settings.job.results):
        body["serviceAccounts"] = [{"email": account, "scopes": [STORAGE_SCOPE]}]
    if model == "FLEX_START":
        body["params"] = {"requestValidForDuration": {"seconds": "0"}}
        body["reservationAffinity"] = {"consumeReservationType": "NO_RESERVATION"}
    return body


def startup_script(start: WatchdogStart, workspace: str) -> str:
    first_line, _, watchdog = SPEC.startup_script(start, workspace, login=USER).partition("\n")
    return f"{first_line}\n{no_upgrades() if start.has_gpus else ''}{watchdog}"


class _Duration(Record):
    seconds: int = 0


class _Scheduling(Record):
    provisioning_model: str = "STANDARD"
    max_run_duration: _Duration | None = None
    termination_timestamp: datetime | None = None


class _ResourceStatus(Record):
    scheduling: _Scheduling = _Scheduling.model_construct()


class _Disk(Record):
    boot: bool = False
    disk_size_gb: int = 0


class Instance(Record):
    id: str
    name: str
    zone: str
    status: str
    machine_type: str = ""
    labels: dict[str, str] = {}
    disks: list[_Disk] = []
    network_interfaces: list[dict[str, Any]] = []
    resource_policies: list[str] = []
    scheduling: _Scheduling = _Scheduling.model_construct()
    resource_status: _ResourceStatus = _ResourceStatus.model_construct()
    last_start_timestamp: datetime | None = None
    last_stop_timestamp: datetime | None = None

    def as_machine(self) -> Machine:
        shape = ALL_SHAPES.get(self.machine_type.rpartition("/")[2])
        configs = [config for nic in self.network_interfaces for config in nic.get("accessConfigs", [])]
        ends, limit = self.resource_status.scheduling.termination_timestamp, self.scheduling.max_run_duration
        disk_cost = sum(disk.disk_size_gb for disk in self.disks if disk.boot) * DISK_DOLLARS_PER_GB_HOUR
        marker = Marker.read(self.labels, MARKER_PREFIX)
        return Machine(
            id=self.id,
            name=self.name,
            zone=self.zone.rpartition("/")[2],
            status=_STATUS.get(self.status, "starting"),
            gpu_type=shape.card.name if shape else "",
            gpu_count=shape.count if shape else 0,
            cost_per_hour=round(shape.price(self.scheduling.provisioning_model), 2) if shape else None,
            disk_cost_per_hour=disk_cost,
            running_disk_cost_per_hour=disk_cost,
            marker=marker,
            host=next(filter(None, (config.get("natIP") for config in configs)), None),
            started=int(self.last_start_timestamp.timestamp()) if self.last_start_timestamp else 0,
            stopped_at=int(self.last_stop_timestamp.timestamp()) if self.last_stop_timestamp else None,
            ceiling=int(ends.timestamp()) if ends else None,
            run_limit=limit.seconds if limit else None,
            never_ran=self.status in ("PENDING", "PROVISIONING", "STAGING") and not self.last_start_timestamp,
            **(self._as_member(marker) if marker and marker.nodes else {}),
        )

    def _as_member(self, marker: Marker) -> dict[str, Any]:
        """The VMs of a bulk insert have the same labels, so only the name tells the rank."""
        rank, interface = re.search(r"-node(\d+)$", self.name), next(iter(self.network_interfaces), {})
        names = (link.rpartition("/")[2] for link in self.resource_policies)
        policy = next((name for name in names if name.startswith(network_tag(marker.token))), None)
        card = "gVNIC" if interface.get("nicType") == "GVNIC" else "VirtIO"
        return {
            "rank": int(rank[1]) if rank else None,
            "private_ip": interface.get("networkIP"),
            "interconnect": f"TCP over {card} in one zone{', compact placement' if policy else ''}",
            "options": {PLACEMENT: policy} if policy else None,
        }
