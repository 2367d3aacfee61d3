"""One pod: its settings, and the container that runs them."""

import asyncio
import json
import posixpath
import secrets
import shlex
import socket
import string
import time
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from sandbox.credentials import POD_KEY_PREFIX
from sandbox.machines.machine import NO_DRIVER, Gpus, Machine
from sandbox.machines.sshd import LOOPBACK, reserve
from sandbox.runpod.catalog import (
    DATA_CENTER,
    GPU_TYPES,
    POD_MEMORY_GB,
    POD_VCPUS,
    RUNNING_DISK_PRICE,
    STOPPED_DISK_PRICE,
    CpuType,
)
from sandbox.runpod.section import RunPod
from sandbox.runpod.volumes import NetworkVolume
from sandbox.site import Site

_RESTART_SECONDS = 1


def new_id() -> str:
    return "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(14))


@dataclass
class Settings:
    """What can be edited. An edit restarts a running pod, which wipes its container's disk."""

    image: str = ""
    args: str = ""
    env: dict[str, str] = field(default_factory=dict)
    ports: list[str] = field(default_factory=list)
    disk_gb: int = 0
    volume_gb: int = 0
    mount_path: str = ""
    # The id of a login to the image's registry.
    registry: str | None = None


@dataclass(frozen=True)
class PortMapping:
    private: int
    public: int
    type: str
    ip: str


@dataclass(frozen=True)
class Membership:
    cluster_id: str
    rank: int
    # By rank.
    addresses: tuple[str, ...]
    # Until then the API tells neither the rank nor the address.
    rank_shown_at: float = 0

    def variables(self, gpus: int) -> dict[str, str]:
        nodes, head = len(self.addresses), self.addresses[0]
        sizes = {"NODE_RANK": self.rank, "NUM_NODES": nodes, "NUM_TRAINERS": gpus, "WORLD_SIZE": nodes * gpus}
        return {name: str(size) for name, size in sizes.items()} | {
            **dict.fromkeys(("PRIMARY_ADDR", "MASTER_ADDR"), head),
            **dict.fromkeys(("PRIMARY_PORT", "MASTER_PORT"), "29500"),
            "NODE_ADDR": self.addresses[self.rank],
            "HOST_NODE_ADDR": f"{head}:29500",
        }


@dataclass(eq=False)
class Pod:
    site: Site
    account: str
    name: str
    gpu_type: str
    gpu_count: int
    gpu_price: float
    settings: Settings
    id: str = field(default_factory=new_id)
    team: str | None = None
    cloud: str = "SECURE"
    cuda_version: str = "12.8"
    public_ip: bool = True
    status: str = "RUNNING"
    locked: bool = False
    bad_host: bool = False
    booted: bool = False
    is_being_deleted: bool = False
    visible_at: float = 0
    created_at: float = field(default_factory=time.time)
    started_at: float = field(default_factory=time.time)
    key: str = field(default_factory=lambda: f"{POD_KEY_PREFIX}{secrets.token_hex(12)}")
    machine: Machine | None = None
    _port_holder: socket.socket | None = None
    _port: int = 0
    _old_port: int = 0
    _stale_reads: int = 0
    # For a CPU pod, `gpu_price` is that of one vCPU.
    cpu: CpuType | None = None
    vcpus: int = POD_VCPUS
    network_volume: NetworkVolume | None = None
    data_center: str = DATA_CENTER
    # From each time on: the price of an hour of its compute, and of its disks.
    charges: list[tuple[float, float, float]] = field(default_factory=list)
    stop_at: float | None = None
    _stop_timer: asyncio.TimerHandle | None = None
    membership: Membership | None = None

    @property
    def cost_per_hour(self) -> float:
        return round(self.gpu_price * (self.vcpus if self.cpu else self.gpu_count), 4)

    @property
    def memory_gb(self) -> int:
        return self.cpu.ram_gb_per_vcpu * self.vcpus if self.cpu else POD_MEMORY_GB

    @property
    def uptime(self) -> int:
        return int(time.time() - self.started_at)

    def install(self) -> None:
        """Give the pod a machine, which a seeded pod never gets."""
        self.machine = Machine(self.site, "runpod", self.id, self._gpus(), self._on_signal)
        self.machine.users = {"root"}
        if member := self.membership:
            self.machine.join_network(member.addresses[member.rank], member.addresses.__contains__, interface="ens1")

    def start(self) -> None:
        self.status, self.started_at = "RUNNING", time.time()
        # What a start does with a stop time that has passed is unknown, so assume the worst: it stops again.
        self.set_stop_time(self.stop_at)
        if not (machine := self.machine):
            self.booted = True
            return
        self._charge_as_running()
        scenario = self.site.section(RunPod)
        # The old port is held until now, so that it is neither given out again nor another pod's.
        old_holder, self._port_holder = self._port_holder, reserve()
        self._old_port, self._port = self._port, self._port_holder.getsockname()[1]
        if old_holder:
            old_holder.close()
            self._stale_reads = scenario.stale_reads
        machine.gpus = self._gpus()
        machine.show_gpus()
        self._mount_volume(machine)
        machine.power_on()
        if not self.bad_host:
            machine.after(scenario.boot_seconds, lambda: self._run_container(machine))

    def stop(self) -> None:
        self.status, self.booted, self._stale_reads = "EXITED", False, 0
        if self.machine:
            self.charges.append((time.time(), 0, self.settings.volume_gb * STOPPED_DISK_PRICE))
            self.machine.power_off()
            self.machine.wipe()
            self._mount_volume(self.machine)

    def set_stop_time(self, epoch: float | None) -> None:
        self.stop_at = epoch
        if self._stop_timer:
            self._stop_timer.cancel()
        if epoch:
            seconds = epoch - time.time() - self.site.section(RunPod).clock_ahead_seconds
            self._stop_timer = asyncio.get_running_loop().call_later(seconds, self._stop_on_time)

    def _stop_on_time(self) -> None:
        if self.status != "EXITED" and not self.is_being_deleted:
            self.stop()

    def fail(self) -> None:
        """The container is beyond recovery. The pod keeps its GPUs, and goes on billing."""
        self.stop()
        self.status = "DEAD"
        self._charge_as_running()

    def restart(self) -> None:
        self.stop()
        self.start()

    def destroy(self) -> None:
        self.set_stop_time(None)
        self.charges.append((time.time(), 0, 0))
        if self.machine:
            self.machine.destroy()
        if self._port_holder:
            self._port_holder.close()

    def read_ports(self) -> list[PortMapping] | None:
        """The runtime's ports, or None when there is no runtime. A read uses up a stale answer."""
        if self._stale_reads:
            self._stale_reads -= 1
            return self._mappings(self._old_port)
        return self._mappings(self._port) if self.booted else None

    def _mappings(self, ssh_port: int) -> list[PortMapping]:
        # RunPod lists an HTTP port of its own on a private address, and SSH need not come first.
        mappings = [PortMapping(19123, 60023, "http", "100.65.0.101")]
        for entry in self.settings.ports:
            number, _, kind = entry.partition("/")
            if kind == "http":
                mappings.append(PortMapping(int(number), 60024, "http", "100.65.0.101"))
        if self._exposes_ssh() and self.machine:
            mappings.append(PortMapping(22, ssh_port, "tcp", LOOPBACK))
        return mappings

    def _exposes_ssh(self) -> bool:
        return self.public_ip and "22/tcp" in self.settings.ports

    def _charge_as_running(self) -> None:
        disk_gb = self.settings.volume_gb + self.settings.disk_gb
        self.charges.append((time.time(), self.cost_per_hour, disk_gb * RUNNING_DISK_PRICE))

    def _gpus(self) -> Gpus:
        if self.cpu:
            return NO_DRIVER
        return Gpus(self.gpu_count, self.gpu_type, GPU_TYPES[self.gpu_type].memory_mib)

    def _mount_volume(self, machine: Machine) -> None:
        if not (self.settings.volume_gb or self.network_volume):
            return
        volume = self.network_volume.folder if self.network_volume else machine.folder / "volume"
        volume.mkdir(exist_ok=True)
        path = PurePosixPath(posixpath.normpath(self.settings.mount_path))
        if PurePosixPath("/root") in path.parents:
            link = machine.home / path.relative_to("/root")
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.exists():
                link.symlink_to(volume)

    def _run_container(self, machine: Machine) -> None:
        self.booted = True
        scenario = self.site.section(RunPod)
        argv = _argv(self.settings.args, scenario.image_entrypoint)
        injected = {
            "HOME": str(machine.home),
            "RUNPOD_POD_ID": self.id,
            "RUNPOD_API_KEY": self.key,
            "RUNPOD_PUBLIC_IP": LOOPBACK,
            "RUNPOD_TCP_PORT_22": str(self._port),
            "RUNPOD_DC_ID": self.data_center,
            "RUNPOD_GPU_COUNT": str(self.gpu_count),
            "RUNPOD_CPU_COUNT": str(self.vcpus),
            "RUNPOD_POD_HOSTNAME": f"{self.id}-64410000",
        } | (self.membership.variables(self.gpu_count) if self.membership else {})
        boot = machine.boots

        def restart_after_exit(_: object) -> None:
            if self.booted and machine.boots == boot and machine.powered:
                self.booted = False
                machine.power_off()
                machine.after(_RESTART_SECONDS, self.restart)

        machine.start(argv, scenario.image_env | self.settings.env | injected).add_done_callback(restart_after_exit)

    def _on_signal(self, word: str) -> None:
        if word == "sshd" and self._exposes_ssh() and (machine := self.machine):
            delay = self.site.section(RunPod).ssh_delay_seconds
            machine.after(delay, lambda: machine.open_ssh(LOOPBACK, self._port))


def _argv(args: str, entrypoint: list[str]) -> list[str]:
    """Plain text replaces the image's CMD alone, and goes to its ENTRYPOINT. JSON can replace both."""
    try:
        if args.startswith("{"):
            given = json.loads(args)
            return [*given.get("entrypoint", entrypoint), *given.get("cmd", [])]
        return [*entrypoint, *shlex.split(args)] or ["start.sh"]
    except ValueError:
        return ["false"]
