"""One VM: its power, its guest, and how the API shows it."""

import asyncio
import base64
import hashlib
import json
import time
from dataclasses import dataclass, field

from sandbox.gce.catalog import SHAPES, Shape, region_of
from sandbox.gce.errors import LINK, Json, link_of, project_in
from sandbox.gce.firewalls import network_link
from sandbox.gce.operations import numeric_id
from sandbox.gce.rules import InstanceSpec
from sandbox.gce.section import Gcp
from sandbox.machines.image import BASH
from sandbox.machines.machine import Machine
from sandbox.site import rfc3339


def fingerprint(value: object) -> str:
    return base64.b64encode(hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()[:8]).decode()


@dataclass(eq=False)
class Vm:
    spec: InstanceSpec
    zone: str
    id: str = field(default_factory=numeric_id)
    status: str = "PROVISIONING"
    created_at: float = field(default_factory=time.time)
    started_at: float | None = None
    stopped_at: float | None = None
    deadline: float | None = None
    address: str | None = None
    # Only a VM from a bulk insert has these.
    private_address: str | None = None
    policies: list[str] = field(default_factory=list)
    machine: Machine | None = None
    seeded: bool = False
    bad_host: bool = False
    booted: bool = False
    is_being_deleted: bool = False
    published_host_key: str | None = None
    # What the guest has written to its metadata server, by namespace and key.
    guest_attributes: dict[tuple[str, str], str] = field(default_factory=dict)

    @property
    def path(self) -> str:
        return f"zones/{self.zone}/instances/{self.spec.name}"

    @property
    def shape(self) -> Shape:
        return SHAPES[self.spec.type_name]

    @property
    def disk_gb(self) -> int:
        return self.spec.disks[0].initialize_params.disk_size_gb

    @property
    def _metadata(self) -> dict[str, str]:
        return {item.key: item.value for item in self.spec.metadata.items}

    @property
    def has_guest_attributes(self) -> bool:
        return self._metadata.get("enable-guest-attributes", "").upper() == "TRUE"

    def run_cloud_init(self, machine: Machine) -> None:
        """On a first boot it publishes host keys, which the guest agent then makes anew."""
        if machine.boots == 1:
            self._publish_host_key(machine)
            machine.sshd.renew_host_key()

    def run_guest(self, machine: Machine, scenario: Gcp) -> None:
        """What the guest agent does on each boot. The startup script is a service of its own, which sshd ignores."""
        metadata = self._metadata
        self.booted = True
        if metadata.get("enable-oslogin", "").upper() == "FALSE":
            blocked = metadata.get("block-project-ssh-keys", "").upper() == "TRUE"
            _add_users(
                machine, "\n".join([metadata.get("ssh-keys", ""), *([] if blocked else scenario.project_ssh_keys)])
            )
        self._publish_host_key(machine)
        if script := metadata.get("startup-script"):
            (path := machine.folder / "startup-script").write_text(script)
            machine.after(scenario.startup_script_seconds, lambda: machine.start([BASH, str(path)], {}))

    async def run_shutdown_script(self, seconds: float) -> None:
        if self.machine and self.booted and (script := self._metadata.get("shutdown-script")):
            (path := self.machine.folder / "shutdown-script").write_text(script)
            await asyncio.wait([self.machine.start([BASH, str(path)], {})], timeout=seconds)

    def _publish_host_key(self, machine: Machine) -> None:
        if self.has_guest_attributes:
            self.published_host_key = machine.sshd.public_host_key

    def resource(self) -> Json:
        spec, zone = self.spec, f"{LINK}/zones/{self.zone}"
        items = [item.model_dump() for item in spec.metadata.items]
        scheduling = spec.scheduling.model_dump(by_alias=True, exclude_none=True, exclude={"node_affinities"})
        if limit := spec.scheduling.max_run_duration:
            scheduling["maxRunDuration"] = {"seconds": str(limit.seconds), "nanos": 0}
        accelerator = f"{zone}/acceleratorTypes/{self.shape.card.accelerator}"
        # Compute leaves out whatever is empty.
        optional = {
            "guestAccelerators": self.shape.gpus
            and [{"acceleratorType": accelerator, "acceleratorCount": self.shape.gpus}],
            "description": spec.description,
            "labels": spec.labels,
            "resourcePolicies": [f"{LINK}/{path}" for path in self.policies],
            "serviceAccounts": spec.service_accounts,
            "lastStartTimestamp": self.started_at and rfc3339(self.started_at),
            "lastStopTimestamp": self.stopped_at and rfc3339(self.stopped_at),
        }
        ends = {"terminationTimestamp": rfc3339(self.deadline)} if self.deadline else {}
        return {
            "kind": "compute#instance",
            "id": self.id,
            "name": spec.name,
            "zone": zone,
            "status": self.status,
            "selfLink": f"{LINK}/{self.path}",
            "creationTimestamp": rfc3339(self.created_at),
            "machineType": f"{zone}/machineTypes/{spec.type_name}",
            "cpuPlatform": "Intel Cascade Lake",
            "canIpForward": False,
            "deletionProtection": spec.deletion_protection,
            "disks": self._attached_disks(),
            "networkInterfaces": [self._interface()],
            "labelFingerprint": fingerprint(spec.labels),
            "metadata": {"kind": "compute#metadata", "fingerprint": fingerprint(items), **_items(items)},
            "tags": {"fingerprint": fingerprint(spec.tags.items), **_items(spec.tags.items)},
            "scheduling": scheduling,
            "reservationAffinity": spec.reservation_affinity.model_dump(by_alias=True),
            "resourceStatus": {"scheduling": ends},
            **{key: value for key, value in optional.items() if value},
        }

    def boot_disk(self) -> Json:
        disk, zone = self.spec.disks[0].initialize_params, f"{LINK}/zones/{self.zone}"
        image = disk.source_image.rpartition("compute/v1/")[2].replace("/family/", "/")
        return {
            "kind": "compute#disk",
            "id": self.id[:-1],
            "name": self.spec.name,
            "zone": zone,
            "status": "READY",
            "sizeGb": str(disk.disk_size_gb),
            "type": f"{zone}/diskTypes/{disk.disk_type.rpartition('/')[2]}",
            "sourceImage": f"https://www.googleapis.com/compute/v1/{image}",
            "users": [f"{LINK}/{self.path}"],
            "selfLink": f"{zone}/disks/{self.spec.name}",
        }

    def _attached_disks(self) -> list[Json]:
        common = {"kind": "compute#attachedDisk", "mode": "READ_WRITE", "interface": "NVME"}
        boot = {
            "type": "PERSISTENT",
            "index": 0,
            "boot": True,
            "autoDelete": self.spec.disks[0].auto_delete,
            "deviceName": "persistent-disk-0",
            "source": f"{LINK}/zones/{self.zone}/disks/{self.spec.name}",
            "diskSizeGb": str(self.spec.disks[0].initialize_params.disk_size_gb),
        }
        scratch = {"type": "SCRATCH", "boot": False, "autoDelete": True, "diskSizeGb": "375"}
        ssds = [scratch | {"index": n + 1, "deviceName": f"local-ssd-{n}"} for n in range(self.shape.local_ssds)]
        return [{**common, **disk} for disk in [boot, *ssds]]

    def _interface(self) -> Json:
        asked = self.spec.network_interfaces[0]
        network = network_link(asked.network)
        subnet = (asked.subnetwork or network).rpartition("/")[2]
        interface: Json = {
            "kind": "compute#networkInterface",
            "name": "nic0",
            "network": network,
            "subnetwork": f"{link_of(project_in(network))}/regions/{region_of(self.zone)}/subnetworks/{subnet}",
            "networkIP": self.private_address or "10.128.0.2",
            **({"nicType": asked.nic_type} if asked.nic_type else {}),
        }
        if asked.access_configs:
            access = {"type": "ONE_TO_ONE_NAT", "name": "external-nat", "networkTier": "PREMIUM"}
            interface["accessConfigs"] = [access | ({"natIP": self.address} if self.address else {})]
        return interface


def _items(items: object) -> Json:
    return {"items": items} if items else {}


def _add_users(machine: Machine, ssh_keys: str) -> None:
    authorized = machine.home / ".ssh" / "authorized_keys"
    authorized.parent.mkdir(parents=True, exist_ok=True)
    lines = authorized.read_text().splitlines() if authorized.exists() else []
    for entry in ssh_keys.splitlines():
        user, _, key = entry.partition(":")
        if key and user != "root":
            machine.users.add(user)
            lines += [] if key in lines else [key]
    authorized.write_text("".join(f"{line}\n" for line in lines))
