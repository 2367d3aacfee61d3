"""One machine, whichever cloud rents it out."""

import asyncio
import os
import secrets
import shutil
import socket
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import asyncssh

from sandbox.machines import image
from sandbox.machines.boot import Boot
from sandbox.machines.session import Launch, Session, attach
from sandbox.machines.sshd import LOOPBACK, Sshd
from sandbox.network.private import Admits, Port
from sandbox.processes import MACHINE_MARKER, SANDBOX_MARKER
from sandbox.site import Site

MACHINE_GIT_AGENT = "git/sandbox-machine"


def loopback_only(url: str) -> dict[str, str]:
    """The sandbox as a machine's proxy, which forwards nothing: git, uv and curl then reach loopback alone."""
    proxies = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), url)
    return proxies | dict.fromkeys(("no_proxy", "NO_PROXY"), LOOPBACK) | {"UV_PYTHON_DOWNLOADS": "never"}


@dataclass(frozen=True)
class Gpus:
    count: int
    name: str
    memory_mib: int


# A machine that was rented without GPUs has no nvidia-smi.
NO_DRIVER = Gpus(0, "", 0)


class Machine:
    """`on_signal` hears what the stand-in commands ask for, such as sshd, poweroff or reboot.

    `metadata` has the variables that lead each of its processes to the cloud's metadata service.
    """

    def __init__(
        self,
        site: Site,
        lane: str,
        id: str,
        gpus: Gpus,
        on_signal: Callable[[str], None],
        metadata: Mapping[str, str] = {},
    ) -> None:
        self._site = site
        self._loop = asyncio.get_running_loop()
        self._markers = {SANDBOX_MARKER: site.marker, MACHINE_MARKER: secrets.token_hex(16)}
        self._on_signal = on_signal
        self._timers: list[asyncio.TimerHandle] = []
        self._commands: list[dict[str, Any]] = []
        self._ssh_since: float | None = None
        self._boot: Boot | None = None
        self._port: Port | None = None
        self.boots = 0
        self.gpus = gpus
        self.users: set[str] = set()
        self.folder = site.root / "machines" / id
        self.home = self.folder / "home"
        self.sshd = Sshd(site, self._authorize, self._run_session, self.home, self._start_folder)
        self._metadata = {"GCE_METADATA_HOST": f"{site.url.removeprefix('http://')}/metadata/{id}", **metadata}

        image.install_commands(self.folder, lane, self._markers | self._metadata | {"SANDBOX_URL": site.url})
        if gpus == NO_DRIVER:
            (self.folder / "bin" / "nvidia-smi").unlink()
        image.make_home(self.folder)
        self.show_gpus()
        os.mkfifo(self.folder / "signals")
        # Open for writing too, or each writer that leaves would be an end of file.
        self._signals = os.open(self.folder / "signals", os.O_RDWR | os.O_NONBLOCK)
        self._loop.add_reader(self._signals, self._read_signals)

    def show_gpus(self) -> None:
        shown = self._site.scenario.machines
        count = self.gpus.count if shown.gpu_count is None else shown.gpu_count
        memory = self.gpus.memory_mib if shown.gpu_memory_mib is None else shown.gpu_memory_mib
        draft = self.folder / "gpus.new"
        draft.write_text(f"{count},{self.gpus.name},{memory},{shown.gpu_utilization}\n")
        draft.replace(self.folder / "gpus")

    def join_network(self, address: str, admits: Admits, interface: str = "ens4") -> None:
        """For a member of a group, before its first boot. The address is from the site's `network.new_address`."""
        assert not self.boots, "the machine has already booted"
        self._port = self._site.network.join(address, admits, interface)
        self.sshd.new_socket = partial(self._port.call, socket.socket)
        if self._port.number in self._site.scenario.machines.broken_members:
            (self.folder / "broken").touch()

    def split(self, is_split: bool) -> bool:
        """Nothing passes between it and the other members, while SSH goes on. False where that cannot be done."""
        if not (self._port and self._site.network.has_namespaces):
            return False
        self._site.network.split(self._port, is_split)
        return True

    @property
    def private_address(self) -> str | None:
        return self._port.address if self._port else None

    @property
    def powered(self) -> bool:
        return self._boot is not None

    def power_on(self) -> None:
        if not self._boot:
            boot = partial(Boot, self._markers[MACHINE_MARKER])
            if self._port:
                self._site.network.connect(self._port)
            self._boot = self._port.call(boot) if self._port else boot()
        self.boots += 1

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        """Do this later, unless the power goes first."""
        self._timers.append(self._loop.call_later(seconds, action))

    def start(self, argv: list[str], env: dict[str, str]) -> asyncio.Future[int]:
        """Start a process of the system's, with its output in console.log beside the home."""
        assert self._boot, "the machine is off"
        own = self._environment()
        # As in a Dockerfile, an image's PATH can build on the one that is there.
        path = env.get("PATH", "$PATH").replace("$PATH", own["PATH"])
        launch = Launch(argv, self.home, env | own | {"PATH": path})
        with Path(os.devnull).open("rb") as nothing, (self.folder / "console.log").open("ab") as console:
            return self._boot.start(launch, nothing.fileno(), console.fileno(), console.fileno())

    def open_ssh(self, address: str, port: int) -> None:
        self.sshd.open(address, port)
        self._ssh_since = self._ssh_since or time.time()

    def power_off(self) -> None:
        for timer in self._timers:
            timer.cancel()
        self._timers.clear()
        self.sshd.cut_off()
        self._ssh_since = None
        if self._boot:
            self._boot.end()
            self._boot = None
            if self._port:
                self._site.network.disconnect(self._port)
            self._read_signals()

    def freeze(self) -> None:
        """The host hangs: its connections stay open, and nothing more comes over them."""
        self.sshd.go_silent()
        self._unplug()
        if self._boot:
            self._boot.suspend()

    def disconnect(self, seconds: float) -> None:
        """Its SSH connections break, and new ones are refused for a while. Its processes go on."""
        listening = self.sshd.address
        self.sshd.cut_off()
        if listening:
            self.after(seconds, lambda: self.sshd.open(*listening))

    def wipe(self) -> None:
        image.make_home(self.folder)
        self.sshd.renew_host_key()

    def destroy(self) -> None:
        self._unplug()
        self.power_off()
        if self._port:
            self._site.network.leave(self._port)
            self._port = None
        self._loop.remove_reader(self._signals)
        os.close(self._signals)
        shutil.rmtree(self.folder, ignore_errors=True)

    def describe(self) -> dict[str, Any]:
        workspace = self.home / "workspace"
        checkouts = sorted(found.parent for found in workspace.glob("*/.git"))
        return {
            "seeded": False,
            "home": str(self.home),
            "workspace": str(workspace),
            "checkout": str(checkouts[0]) if checkouts else None,
            "boots": self.boots,
            "sshSince": self._ssh_since,
            "commands": self._commands,
            "privateIp": self.private_address,
            "reachableFrom": self._port and self._site.network.admitted_by(self._port),
        }

    def _unplug(self) -> None:
        """The other members hear nothing more of it, not even that its connections have closed."""
        if self._port and self._port.link:
            self._port.link.unplug()

    def _environment(self) -> dict[str, str]:
        offline = loopback_only(self._site.url)
        # Everything is on loopback, so the git server knows a machine by this and not by its address.
        git = {"GIT_USER_AGENT": MACHINE_GIT_AGENT, "GIT_CONFIG_NOSYSTEM": "1"}
        return {"PATH": image.search_path(self.folder), **offline, **git, **self._metadata, **self._markers}

    def _read_signals(self) -> None:
        try:
            words = os.read(self._signals, 4096).decode().split()
        except BlockingIOError:
            return
        for word in words:
            if self.powered:
                self._on_signal(word)

    def _authorize(self, user: str, key: asyncssh.SSHKey) -> bool:
        try:
            authorized = asyncssh.read_authorized_keys(str(self.home / ".ssh" / "authorized_keys"))
        except (OSError, ValueError):
            return False
        return user in self.users and authorized.validate(key, "localhost", "127.0.0.1") is not None

    def _start_folder(self) -> Path:
        """sshd starts its SFTP server through the shell, so .bashrc says where."""
        if not self._boot:
            return self.home
        where = [image.BASH, "--norc", "-c", ". ~/.bashrc >/dev/null; pwd"]
        shown = self._boot.output_of(Launch(where, self.home, {"HOME": str(self.home)} | self._environment()))
        return self.home / os.fsdecode(shown).strip()

    async def _run_session(self, session: Session) -> None:
        if session.subsystem or not (boot := self._boot):
            session.exit(1)
            return
        if session.command is None:
            argv = [image.BASH, "-l"]
        else:
            argv = [image.BASH, "-c", session.command]
            self._commands.append({"at": time.time(), "command": session.command})
        user = session.get_extra_info("username")
        client, server = session.get_extra_info("peername"), session.get_extra_info("sockname")
        login = {
            "HOME": str(self.home),
            "USER": user,
            "LOGNAME": user,
            "SHELL": image.BASH,
            "SSH_CLIENT": f"{client[0]} {client[1]} {server[1]}",
            "SSH_CONNECTION": f"{client[0]} {client[1]} {server[0]} {server[1]}",
        }
        await attach(session, Launch(argv, self.home, login | self._environment(), boot.start))


def describe(machine: Machine | None) -> dict[str, Any]:
    """The machine's part of the state. A seeded one is a record in its cloud and nothing more."""
    if machine:
        return machine.describe()
    nothing = dict.fromkeys(["home", "workspace", "checkout", "sshSince", "privateIp", "reachableFrom"])
    return {"seeded": True, "boots": 0, "commands": [], **nothing}
