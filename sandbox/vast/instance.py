"""One instance: its contract, and the container that runs under it."""

import secrets
import socket
import time
from dataclasses import dataclass, field
from typing import Literal

from sandbox.credentials import VAST_INSTANCE_KEY_PREFIX
from sandbox.machines.image import BASH
from sandbox.machines.machine import Gpus, Machine
from sandbox.machines.sshd import LOOPBACK, reserve
from sandbox.site import Site
from sandbox.vast.offer import Offer
from sandbox.vast.order import Order
from sandbox.vast.section import Vast

# It stands in for tmux, in which an interactive login would land and never reach the rest of the file.
_AUTO_TMUX = """
if [ -n "${SSH_CONNECTION:-}" ] && [ ! -e ~/.no_auto_tmux ]; then
  echo "[exited from tmux session ssh_tmux]"
  exit
fi
"""
_OCI_FAILURE = (
    "Error response from daemon: failed to create task for container: failed to create shim task: "
    "OCI runtime create failed: runc create failed: unable to start container process"
)


@dataclass(eq=False)
class Instance:
    site: Site
    account: int
    number: int
    id: str = field(init=False)
    offer: Offer
    order: Order
    label: str | None
    # What the renter last asked for. It stays true while a start is queued or a bid is outbid.
    should_run: bool = False
    has_gpus: bool = False
    actual_status: str | None = None
    status_msg: str | None = None
    bad_host: Literal["loading", "failed"] | None = None
    offline: bool = False
    outbid: bool = False
    outbid_at: float | None = None
    is_being_deleted: bool = False
    created_at: float = field(default_factory=time.time)
    visible_at: float = 0
    key: str = field(default_factory=lambda: f"{VAST_INSTANCE_KEY_PREFIX}{secrets.token_hex(16)}")
    ssh_keys: list[str] = field(default_factory=list)
    account_env: dict[str, str] = field(default_factory=dict)
    machine: Machine | None = None
    port: int = 0
    _port_holder: socket.socket | None = None
    # From each time on: the price of an hour of its GPUs, and of its disk.
    _rates: list[tuple[float, float, float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.id = str(self.number)

    @property
    def gpu_price(self) -> float:
        return self.order.price or self.offer.price

    @property
    def storage_price(self) -> float:
        return self.offer.storage_price(self.order.disk)

    @property
    def is_billing_gpus(self) -> bool:
        return self.has_gpus and self.actual_status in ("running", "exited")

    @property
    def has_direct_port(self) -> bool:
        return "ssh_direc" in self.order.runtype and self.offer.host.direct_ports > 0

    def install(self) -> None:
        """Give it a machine, which a seeded instance never gets."""
        card = self.offer.host.card
        gpus = Gpus(self.offer.gpu_count, card.smi_name, card.memory_mib)
        self.machine = Machine(self.site, "vast", self.id, gpus, lambda _: None)
        self.machine.users = {"root"}
        if self.order.runtype != "args":
            (self.machine.home / "onstart.sh").write_text(self.order.onstart)
            with (self.machine.home / ".bashrc").open("a") as bashrc:
                bashrc.write(_AUTO_TMUX)
        self._enter(None)

    def start(self) -> None:
        self.has_gpus, self.outbid, self.outbid_at = True, False, None
        if not (machine := self.machine):
            self._enter("running")
            return
        # The old port is held until now, so that it is not given out again.
        old_holder, self._port_holder = self._port_holder, reserve()
        self.port = self._port_holder.getsockname()[1]
        if old_holder:
            old_holder.close()
        self._enter("loading", f"Pulling from {self.order.image}")
        seconds = self.site.section(Vast).boot_seconds
        if self.bad_host == "failed":
            machine.after(seconds, lambda: self._enter("created", _OCI_FAILURE))
        elif not self.bad_host:
            machine.after(seconds, lambda: self._run_container(machine))

    def halt(self) -> None:
        """The container ends and gives up its GPUs. The disk stays."""
        self.has_gpus = False
        if self.machine:
            self.machine.power_off()
        self._enter("exited" if self.actual_status in ("running", "exited") else "stopped")

    def crash(self) -> None:
        """Whether the GPUs then bill is unknown, so they do."""
        if self.machine:
            self.machine.power_off()
        self._enter("exited")

    def set_offline(self, offline: bool) -> None:
        self.offline = offline
        if offline and self.has_gpus:
            self.halt()
        self._enter(self.actual_status, self.status_msg)

    def destroy(self) -> None:
        self._rates.append((time.time(), 0, 0))
        if self.machine:
            self.machine.destroy()
        if self._port_holder:
            self._port_holder.close()

    def attach(self, ssh_key: str) -> None:
        self.ssh_keys.append(ssh_key)
        if self.machine and self.machine.powered:
            with (self.machine.home / ".ssh" / "authorized_keys").open("a") as keys:
                keys.write(f"{ssh_key}\n")

    def charges(self, since: float, until: float) -> tuple[float, float]:
        """Dollars for its GPUs, and for its disk."""
        gpus = disk = 0.0
        ends = [*(start for start, _, _ in self._rates[1:]), time.time()]
        for (start, gpu_rate, disk_rate), end in zip(self._rates, ends, strict=False):
            hours = max(0, min(end, until) - max(start, since)) / 3600
            gpus, disk = gpus + hours * gpu_rate, disk + hours * disk_rate
        return gpus, disk

    def _enter(self, status: str | None, message: str | None = None) -> None:
        self.actual_status, self.status_msg = status, message
        gpus, disk = self.gpu_price * self.is_billing_gpus, 0 if self.offline else self.storage_price
        self._rates.append((time.time(), gpus, disk))

    def _run_container(self, machine: Machine) -> None:
        machine.power_on()
        self._enter("running", f"success, running {self.order.image}")
        injected = {
            "HOME": str(machine.home),
            "CONTAINER_ID": self.id,
            "CONTAINER_API_KEY": self.key,
            "VAST_CONTAINERLABEL": f"C.{self.id}",
            "GPU_COUNT": str(self.offer.gpu_count),
            "PUBLIC_IPADDR": LOOPBACK,
        }
        env = self.account_env | self.order.variables | injected
        if self.order.runtype == "args":
            self._run_entrypoint(machine, env)
            return
        if self.has_direct_port:
            env["VAST_TCP_PORT_22"] = str(self.port)
        scenario = self.site.section(Vast)
        self._write_authorized_keys(machine)
        machine.start([BASH, str(machine.home / "onstart.sh")], env)
        machine.after(scenario.ssh_delay_seconds, lambda: machine.open_ssh(LOOPBACK, self.port))
        if scenario.key_rewrite_seconds is not None:
            machine.after(scenario.key_rewrite_seconds, lambda: self._write_authorized_keys(machine))

    def _run_entrypoint(self, machine: Machine, env: dict[str, str]) -> None:
        boot = machine.boots

        def on_exit(_: object) -> None:
            if machine.powered and machine.boots == boot:
                self.crash()

        argv = [*self.order.onstart.split(), *self.order.args] or ["true"]
        machine.start(argv, env).add_done_callback(on_exit)

    def _write_authorized_keys(self, machine: Machine) -> None:
        """A key that was not attached through the API is lost."""
        (machine.home / ".ssh").mkdir(mode=0o700, exist_ok=True)
        (machine.home / ".ssh" / "authorized_keys").write_text("".join(f"{key}\n" for key in self.ssh_keys))
