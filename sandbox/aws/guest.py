"""The Ubuntu on an instance: how it boots and shuts down, and what it prints on its console."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from sandbox.aws import root_folders
from sandbox.aws.cloud_init import CloudInit
from sandbox.aws.section import Aws
from sandbox.aws.systemd import Systemd
from sandbox.machines.machine import Gpus, Machine
from sandbox.scripts import install
from sandbox.site import Site


class Guest:
    def __init__(
        self, site: Site, id: str, gpus: Gpus, user_data: bytes, key_pair: str | None, notify: Callable[[str], None]
    ) -> None:
        """`notify` is called with `sshd` once that may listen, and with `poweroff`, `reboot` or `halt` on those."""
        self._site, self._notify = site, notify
        variables = {"AWS_EC2_METADATA_SERVICE_ENDPOINT": f"{site.url}/imds/{id}"}
        self.machine = Machine(site, "aws", id, gpus, self._on_signal, variables)
        root_folders.make(self.machine)
        root = root_folders.root_of(self.machine)
        install("systemctl", self.machine.folder / "bin/systemctl", MACHINE=self.machine.folder, ROOT=root)
        self._console = root / "dev/console"
        self._cloud_init = CloudInit(self.machine, user_data, key_pair)
        self._systemd = Systemd(self.machine)
        self._tasks: list[asyncio.Task[None]] = []
        self._is_set_up = False
        self._keys_printed_at: float | None = None
        self.has_sshd = False

    def power_on(self, *, boots: bool) -> None:
        self.machine.power_on()
        self._systemd, self._keys_printed_at = Systemd(self.machine), None
        self._console.write_text("")
        if boots:
            self._spawn(self._boot())

    async def shut_down(self) -> None:
        self._cancel_tasks()
        if self.machine.powered:
            await self._systemd.shut_down()
        self.power_off()

    def power_off(self) -> None:
        self._cancel_tasks()
        self._systemd.abandon()
        self.has_sshd = False
        self.machine.power_off()

    def destroy(self) -> None:
        self.power_off()
        self.machine.destroy()

    def console_output(self) -> str:
        printed = self._console.read_text(errors="replace")
        if self._keys_printed_at and time.time() >= self._keys_printed_at + self._site.section(Aws).console_seconds:
            key = f"{self.machine.sshd.public_host_key} root@sandbox"
            printed += f"-----BEGIN SSH HOST KEY KEYS-----\n{key}\n-----END SSH HOST KEY KEYS-----\n"
        return printed.replace("\n", "\r\n")

    async def _boot(self) -> None:
        scenario = self._site.section(Aws)
        await asyncio.sleep(scenario.boot_seconds)
        is_first, self._is_set_up = not self._is_set_up, True
        await self._cloud_init.run_boot_commands()
        self._systemd.start_enabled()
        if is_first:
            self._cloud_init.set_up()
        self.has_sshd = True
        self._notify("sshd")
        await asyncio.sleep(scenario.user_data_seconds)
        await self._cloud_init.run_boot_scripts()
        if is_first:
            await self._cloud_init.run_scripts()
            self._keys_printed_at = time.time()

    def _on_signal(self, word: str) -> None:
        if word.startswith("systemctl/"):
            self._spawn(self._systemd.obey(*word.split("/")[1:]))
        else:
            self._notify(word)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(self._site.spawn(work))

    def _cancel_tasks(self) -> None:
        while self._tasks:
            self._tasks.pop().cancel()
