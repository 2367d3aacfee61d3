"""As much of systemd as runs services. shell/systemctl.sh is its other half."""

import asyncio
import re
import shlex
from collections import defaultdict
from pathlib import Path

from sandbox.aws.root_folders import root_of
from sandbox.machines.machine import Machine

_STOP_SECONDS, _RESTART_SECONDS = 90, 0.1


class _Service:
    def __init__(self, machine: Machine, file: Path) -> None:
        self._machine = machine
        self._pid_file = root_of(machine) / "run" / f"{file.name}.pid"
        self._settings: defaultdict[str, list[str]] = defaultdict(list)
        for key, value in re.findall(r"(?m)^\s*(\w+)\s*=\s*(.*?)\s*$", file.read_text().replace("\\\n", " ")):
            self._settings[key].append(value.replace("%%", "%"))
        self._process: asyncio.Future[int] | None = None
        self._is_stopping = False
        self.is_active = True
        self.after = " ".join(self._settings["After"]).split()

    def start(self) -> None:
        if self._is_stopping:
            return
        commands = [*self._settings["ExecStartPre"], *self._settings["ExecStart"]]
        if commands:
            self._process = self._launch(commands, f"echo $$ >{shlex.quote(str(self._pid_file))}; ")
            self._process.add_done_callback(self._on_exit)

    async def stop(self) -> None:
        self._is_stopping, seconds = True, self._seconds("TimeoutStopSec", _STOP_SECONDS)
        if self.is_active and self._settings["ExecStop"]:
            await asyncio.wait([self._launch(self._settings["ExecStop"])], timeout=seconds)
        if self._process and not self._process.done():
            signal = 'read -r pid <"$0"; kill -s TERM -- "-$pid"; kill -s CONT -- "-$pid"'
            self._machine.start(["/bin/sh", "-c", f"exec 2>/dev/null; {signal}", str(self._pid_file)], {})
            await asyncio.wait([self._process], timeout=seconds)
        self.is_active = False

    def abandon(self) -> None:
        self._is_stopping = True

    def _on_exit(self, process: asyncio.Future[int]) -> None:
        if self._is_stopping:
            return
        failed, restart = process.result() != 0, self._last("Restart")
        if restart == "always" or (restart == "on-failure" and failed):
            self._machine.after(self._seconds("RestartSec", _RESTART_SECONDS), self.start)
        elif failed or self._last("RemainAfterExit") not in ("yes", "true"):
            self.is_active = False
            # systemd also runs ExecStop when a service that started well ends by itself.
            if not failed and self._settings["ExecStop"]:
                self._launch(self._settings["ExecStop"])

    def _launch(self, commands: list[str], prelude: str = "") -> asyncio.Future[int]:
        # Only a service with a User has a HOME.
        user = self._last("User")
        env = {"USER": user, "LOGNAME": user, "HOME": str(self._machine.home)} if user else {"USER": "root"}
        for assignment in (word for line in self._settings["Environment"] for word in shlex.split(line)):
            name, _, env[name] = assignment.partition("=")

        def quoted(command: str) -> str:
            def expand(found: re.Match[str]) -> str:
                return env.get(found[1], "") if found[1] else "$"

            return shlex.join(re.sub(r"\$\$|\$\{(\w+)\}", expand, word) for word in shlex.split(command.lstrip("-+")))

        if "console" in self._last("StandardOutput"):
            prelude += f"exec >>{shlex.quote(str(root_of(self._machine) / 'dev/console'))} 2>&1; "
        earlier = "".join(f"{quoted(it)} || {'true' if it.startswith('-') else 'exit'}; " for it in commands[:-1])
        return self._machine.start(["/bin/sh", "-c", f"{prelude}{earlier}exec {quoted(commands[-1])}"], env)

    def _last(self, key: str) -> str:
        return self._settings[key][-1] if self._settings[key] else ""

    def _seconds(self, key: str, default: float) -> float:
        found = re.fullmatch(r"([\d.]+) ?(ms|s|min|)", self._last(key))
        return float(found[1]) * {"ms": 0.001, "min": 60}.get(found[2], 1) if found else default


class Systemd:
    """One boot's services."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._units = root_of(machine) / "etc/systemd/system"
        self._services: dict[str, _Service] = {}

    def start_enabled(self) -> None:
        for link in sorted(self._units.glob("*.target.wants/*.service")):
            self._start(link.name)

    async def obey(self, verb: str, unit: str, caller: str) -> None:
        """What systemctl asks for. It waits for the file that has the answer."""
        if verb in ("stop", "restart") and unit in self._services:
            await self._services[unit].stop()
        if verb in ("start", "restart"):
            self._start(unit)
        answer = root_of(self._machine) / "run" / f"systemctl-{caller}"
        answer.write_text("active\n" if self._is_active(unit) else "inactive\n")

    async def shut_down(self) -> None:
        """A service stops before those that it starts after."""
        left = dict(self._services)
        while left:
            needed = {name for service in left.values() for name in service.after}
            await asyncio.gather(*(left.pop(name).stop() for name in set(left) - needed or set(left)))

    def abandon(self) -> None:
        """The power is gone."""
        for service in self._services.values():
            service.abandon()

    def _is_active(self, unit: str) -> bool:
        return unit in self._services and self._services[unit].is_active

    def _start(self, unit: str) -> None:
        if not self._is_active(unit) and (self._units / unit).is_file():
            self._services[unit] = _Service(self._machine, self._units / unit)
            self._services[unit].start()
