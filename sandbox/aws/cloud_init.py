"""What cloud-init does with user data on a first boot."""

import base64
import gzip
import shlex
from email import message_from_bytes
from pathlib import Path
from typing import Any

import yaml

from sandbox.aws.root_folders import moved, root_of
from sandbox.machines.machine import Machine

LOGIN = "ubuntu"
ROOT_ENVIRONMENT = {"USER": "root", "LOGNAME": "root"}


class CloudInit:
    def __init__(self, machine: Machine, user_data: bytes, key_pair: str | None) -> None:
        self._machine = machine
        self._keys = [key_pair] if key_pair else []
        self._config: dict[str, Any] = {}
        self._scripts: list[bytes] = []
        try:
            self._read(user_data)
        except (OSError, EOFError, yaml.YAMLError) as error:
            # As on a real instance, which then boots without it.
            self._log(f"cloud-init: the user data cannot be read: {error}")

    def _read(self, part: bytes) -> None:
        if part.startswith(b"\x1f\x8b"):
            self._read(gzip.decompress(part))
        elif part.startswith(b"#!"):
            self._scripts.append(part)
        elif part.startswith(b"#cloud-config"):
            self._config |= yaml.safe_load(part) or {}
        elif (message := message_from_bytes(part)).is_multipart():
            for each in message.walk():
                if isinstance(payload := each.get_payload(decode=True), bytes):
                    self._read(payload)

    async def run_boot_commands(self) -> None:
        """On every boot, before sshd."""
        await self._run("bootcmd", _as_script(self._config.get("bootcmd", [])))

    def set_up(self) -> None:
        """Before sshd."""
        machine, root = self._machine, root_of(self._machine)
        for file in self._config.get("write_files", []):
            self._write(file)
        machine.users.add(LOGIN)
        keys = [*self._keys, *self._config.get("ssh_authorized_keys", [])]
        (machine.home / ".ssh/authorized_keys").write_text("".join(f"{key}\n" for key in keys))
        if private_key := self._config.get("ssh_keys", {}).get("ed25519_private"):
            machine.sshd.use_host_key(private_key)
        (root / "etc/ssh/ssh_host_ed25519_key.pub").write_text(f"{machine.sshd.public_host_key} root@sandbox\n")

    async def run_boot_scripts(self) -> None:
        """On every boot, after sshd."""
        for script in sorted((root_of(self._machine) / "var/lib/cloud/scripts/per-boot").iterdir()):
            await self._machine.start([str(script)], ROOT_ENVIRONMENT)

    async def run_scripts(self) -> None:
        for number, script in enumerate(self._scripts, 1):
            await self._run(f"part-{number:03}", script)
        await self._run("runcmd", _as_script(self._config.get("runcmd", [])))

    async def _run(self, name: str, script: bytes) -> None:
        if script:
            path = root_of(self._machine) / "var/lib/cloud/scripts" / name
            path.write_bytes(moved(self._machine, script))
            path.chmod(0o700)
            await self._machine.start([str(path)], ROOT_ENVIRONMENT)

    def _write(self, file: dict[str, Any]) -> None:
        content, encoding = file.get("content", ""), file.get("encoding", "")
        content = content.encode() if isinstance(content, str) else content
        content = base64.b64decode(content) if encoding.endswith(("b64", "base64")) else content
        content = gzip.decompress(content) if encoding.startswith("gz") else content
        path = Path(moved(self._machine, file["path"].encode()).decode())
        if not path.resolve().is_relative_to(self._machine.folder):
            self._log(f"cloud-init: the sandbox's machines have no folder for {path}")
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if file.get("append") else "wb") as written:
            written.write(moved(self._machine, content))
        mode = file.get("permissions", 0o644)
        path.chmod(int(mode, 8) if isinstance(mode, str) else mode)

    def _log(self, line: str) -> None:
        with (self._machine.folder / "console.log").open("a") as console:
            print(line, file=console)


def _as_script(commands: list[str | list[object]]) -> bytes:
    lines = [command if isinstance(command, str) else shlex.join(map(str, command)) for command in commands]
    return "\n".join(["#!/bin/sh", *lines, ""]).encode() if lines else b""
