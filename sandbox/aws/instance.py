"""One instance on its way through EC2's states. moto's record of it is kept in step, and is what the API shows."""

import asyncio
import json
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from datetime import UTC, datetime
from ipaddress import ip_address, ip_network
from typing import Any

from moto.ec2.models.instances import StateReason

from sandbox.aws import catalog
from sandbox.aws.guest import Guest
from sandbox.aws.hardware import Hardware
from sandbox.aws.imds import MetadataService
from sandbox.aws.spot import SpotRequest
from sandbox.aws.wire import Json
from sandbox.machines.machine import NO_DRIVER, Machine, describe
from sandbox.machines.sshd import LOOPBACK

STATE_CODES = {"pending": 0, "running": 16, "shutting-down": 32, "terminated": 48, "stopping": 64, "stopped": 80}
BY_USER, BY_GUEST = "Client.UserInitiatedShutdown", "Client.InstanceInitiatedShutdown"
SPOT_STOPPED, SPOT_TERMINATED = "Server.SpotInstanceShutdown", "Server.SpotInstanceTermination"
_REASONS = {
    BY_USER: "User initiated shutdown",
    BY_GUEST: "Instance initiated shutdown",
    SPOT_STOPPED: "Spot instance shutdown",
    SPOT_TERMINATED: "Spot instance termination",
    "Server.InsufficientInstanceCapacity": "Insufficient capacity.",
    "Client.VolumeLimitExceeded": "Volume limit exceeded",
}


@dataclass(frozen=True)
class Contents:
    """What a launch puts on an instance."""

    user_data: bytes = b""
    key_pair: str | None = None
    has_driver: bool = True
    has_public_address: bool = True


class Instance:
    def __init__(
        self,
        hardware: Hardware,
        record: Any,
        contents: Contents | None,
        spot: SpotRequest | None,
        on_stopped_or_terminated: Callable[["Instance"], None],
    ) -> None:
        """A seeded instance has no contents."""
        self._hardware, self._contents, self._on_stopped_or_terminated = hardware, contents, on_stopped_or_terminated
        self.record, self.spot = record, spot
        self.id: str = record.id
        self.guest: Guest | None = None
        self.machine: Machine | None = None
        self.visible_at = time.time() + (hardware.scenario.lag_seconds if contents else 0)
        self.changed_at = time.time()
        self.metadata = MetadataService(enabled=record.metadata_options.http_endpoint == "enabled")
        self.metadata.entries = {
            "meta-data/instance-id": self.id,
            "meta-data/instance-type": record.instance_type,
            "meta-data/instance-life-cycle": "spot" if spot else "on-demand",
            "meta-data/placement/availability-zone": self.zone,
            "meta-data/placement/region": self.zone[:-1],
            **({"user-data": contents.user_data} if contents and contents.user_data else {}),
        }
        self._address: str | None = None
        self.private_address: str | None = None
        self._admits: Callable[[str], bool] = lambda _: False
        self._is_on_bad_host = contents is not None and hardware.take_bad_host()
        self._transition: asyncio.Task[None] | None = None
        record.instance_lifecycle, record.spot_instance_request_id = ("spot", spot.id) if spot else (None, None)
        record.nics[0].public_ip, record.nics[0].public_ip_auto_assign = None, False

    @property
    def state(self) -> str:
        return str(self.record.state)

    @property
    def reason(self) -> str:
        return str(self.record.state_reason.code) if self.record.state_reason else ""

    @property
    def zone(self) -> str:
        return str(self.record.placement.zone)

    @property
    def can_stop(self) -> bool:
        return not self.spot or self.spot.keeps_stopped_instance

    def connect(self, address: str, admits: Callable[[str], bool]) -> None:
        self.private_address, self._admits = address, admits
        self.record.nics[0].private_ip_address = address

    def start(self) -> None:
        async def work() -> None:
            await asyncio.sleep(self._hardware.scenario.pending_seconds)
            if not self.guest and self._contents and self._hardware.take_dying_launch():
                self.terminate_now(self._hardware.scenario.dying_reason)
            else:
                self.run_now()

        self._enter("pending")
        self.record.launch_time = datetime.now(UTC)
        self._begin(work())

    def stop(self, reason: str = BY_USER, *, force: bool = False) -> None:
        async def work() -> None:
            if self.guest and not force:
                await self.guest.shut_down()
            await asyncio.sleep(self._hardware.scenario.stopping_seconds)
            self.stop_now(reason)

        self._enter("stopping", reason)
        self._begin(work())

    def terminate(self, reason: str = BY_USER) -> None:
        async def work() -> None:
            if self.guest:
                await self.guest.shut_down()
            await asyncio.sleep(self._hardware.scenario.delete_seconds)
            self.terminate_now(reason)

        self._enter("shutting-down", reason)
        self._begin(work())

    def reboot(self) -> None:
        async def work(guest: Guest) -> None:
            await guest.shut_down()
            guest.power_on(boots=not self._is_on_bad_host)

        if self.guest and self.state == "running":
            self._begin(work(self.guest))

    async def interrupt(self) -> None:
        """Returns once the instance is stopped or terminated, by the notice's end or by somebody else before it."""
        assert self.spot
        seconds, stops = self._hardware.scenario.notice_seconds, self.can_stop
        at = datetime.fromtimestamp(time.time() + seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        notice = {"action": "stop" if stops else "terminate", "time": at}
        self.metadata.entries["meta-data/spot/instance-action"] = json.dumps(notice)
        self.spot.become(self.spot.state, "marked-for-stop" if stops else "marked-for-termination")
        await asyncio.sleep(seconds)
        if "meta-data/spot/instance-action" in self.metadata.entries and self.state == "running":
            self.stop(SPOT_STOPPED) if self.can_stop else self.terminate(SPOT_TERMINATED)
        if self._transition:
            await asyncio.wait([self._transition])

    def run_now(self) -> None:
        self._enter("running")
        if self.spot and self.spot.is_live:
            self.spot.become("active", "fulfilled")
        if not (contents := self._contents):
            return
        if not self.guest:
            gpus = catalog.gpus(self.record.instance_type) if contents.has_driver else NO_DRIVER
            self.guest = Guest(
                self._hardware.site, self.id, gpus, contents.user_data, contents.key_pair, self._on_guest_signal
            )
            self.machine = self.guest.machine
            if self.private_address:
                self.machine.join_network(self.private_address, self._admits, interface="ens5")
        if contents.has_public_address:
            self._address = self.record.nics[0].public_ip = self._hardware.take_address(self._address)
        self.guest.power_on(boots=not self._is_on_bad_host)

    def stop_now(self, reason: str = BY_USER) -> None:
        if not self.can_stop:
            self.terminate_now(reason)
        elif self.state not in ("stopped", "shutting-down", "terminated"):
            self._begin(None)
            self._power_off()
            self._enter("stopped", reason)
            self._on_stopped_or_terminated(self)

    def restart_now(self) -> None:
        self._begin(None)
        self._power_off()
        self.record.launch_time = datetime.now(UTC)
        self.run_now()

    def terminate_now(self, reason: str = BY_USER) -> None:
        self.discard()
        self.record.terminate()
        self._enter("terminated", reason)
        self._on_stopped_or_terminated(self)

    def discard(self) -> None:
        self._begin(None)
        self._power_off()
        if self.guest:
            self.guest.destroy()
        self.guest = self.machine = None

    def apply_groups(self) -> None:
        if self.guest and self.guest.has_sshd and (address := self.record.nics[0].public_ip):
            if any(self._admits_ssh(rule) for group in self.record.security_groups for rule in group.ingress_rules):
                self.guest.machine.open_ssh(address, self._hardware.ssh_port)
            else:
                self.guest.machine.sshd.close()

    def describe(self, tags: dict[str, str]) -> Json:
        gpus = catalog.gpus(self.record.instance_type)
        return {
            "lane": "aws",
            "id": self.id,
            "name": tags.get("Name", ""),
            "status": "stopped" if self.state == "stopped" else "running",
            "state": self.state,
            "gpuCount": gpus.count,
            "gpuType": gpus.name,
            "zone": self.zone,
            "instanceType": self.record.instance_type,
            "spotRequest": self.spot and self.spot.id,
            "address": self.record.nics[0].public_ip,
            "marker": tags,
            **describe(self.machine),
            "seeded": self._contents is None,
        }

    def _admits_ssh(self, rule: Any) -> bool:
        """The sandbox's port stands for 22, so a rule for either will do."""
        ports = (22, self._hardware.ssh_port)
        covers = rule.ip_protocol == "-1" or (
            rule.ip_protocol == "tcp" and any(rule.from_port <= port <= rule.to_port for port in ports)
        )
        source = rule.ip_range.get("CidrIp")
        return bool(covers and source and ip_address(LOOPBACK) in ip_network(source, strict=False))

    def _on_guest_signal(self, word: str) -> None:
        if word == "sshd":
            self.apply_groups()
        elif word == "reboot":
            self.reboot()
        elif word == "halt" and self.guest and self.state == "running":
            # The instance goes on running, and billing.
            self._begin(self.guest.shut_down())
        elif word == "poweroff" and self.state == "running":
            stops = self.can_stop and self.record.instance_initiated_shutdown_behavior == "stop"
            (self.stop if stops else self.terminate)(BY_GUEST)

    def _power_off(self) -> None:
        self._hardware.addresses.discard(self.record.nics[0].public_ip)
        self.record.nics[0].public_ip = None
        self.metadata.entries.pop("meta-data/spot/instance-action", None)
        if self.guest:
            self.guest.power_off()

    def _enter(self, state: str, reason: str | None = None) -> None:
        record, self.changed_at = self.record, time.time()
        record.instance_state.name, record.instance_state.code = state, STATE_CODES[state]
        record.state_reason = StateReason(f"{reason}: {_REASONS[reason]}", reason) if reason else StateReason()
        who = "Service" if reason and reason.startswith("Server") else "User"
        # A shutdown from inside has no time in it.
        when = "" if reason == BY_GUEST else f" ({datetime.now(UTC):%Y-%m-%d %H:%M:%S} GMT)"
        record._reason = f"{who} initiated{when}" if reason else ""

    def _begin(self, work: Coroutine[Any, Any, None] | None) -> None:
        """One transition at a time: a new one ends the one before."""
        if self._transition and self._transition is not asyncio.current_task():
            self._transition.cancel()
        self._transition = self._hardware.site.spawn(work) if work else None
