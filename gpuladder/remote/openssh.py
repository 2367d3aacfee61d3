"""One SSH connection, for what the providers themselves must do on a machine."""

import base64
import io
import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import paramiko

from gpuladder.core.errors import CouldNotAskError, CredentialsError, MachineError, OutcomeUnknownError
from gpuladder.core.records import Address

DIAL_SECONDS = 10

# Paramiko logs a traceback for each failed dial, which is routine while a machine boots.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
logging.getLogger("paramiko").propagate = False


class LoginRefusedError(CouldNotAskError):
    """The server is up but does not take our key, as happens before a machine has installed it."""


class HostKeyError(MachineError):
    """Someone else answers at the address."""


@dataclass(frozen=True)
class Result:
    status: int
    output: str


class _Transport(paramiko.Transport):
    """Keeps two things that the server says and paramiko drops."""

    def __init__(self, link: socket.socket) -> None:
        super().__init__(link)
        self.host_key_algorithms: list[str] = []
        self.announced_host_keys: list[bytes] = []

    def _really_parse_kex_init(self, message: paramiko.Message, ignore_first_byte: bool = False) -> Any:
        parsed = super()._really_parse_kex_init(message, ignore_first_byte)  # type: ignore[misc]
        if not ignore_first_byte:
            self.host_key_algorithms = parsed["server_key_algo_list"]
        return parsed

    def _parse_global_request(self, message: paramiko.Message) -> None:
        copy = paramiko.Message(message.get_remainder())
        # After a login, OpenSSH lists all of its host keys.
        if copy.get_text() == "hostkeys-00@openssh.com":
            copy.get_boolean()
            while copy.get_remainder():
                self.announced_host_keys.append(copy.get_binary())
        super()._parse_global_request(message)  # type: ignore[misc]


class Connection:
    def __init__(self, address: Address, private_key: str | None = None) -> None:
        self._where = f"{address.user}@{address.host}:{address.port}"
        keys = _keys(address, private_key)
        try:
            link = socket.create_connection((address.host, address.port), DIAL_SECONDS)
        except OSError as error:
            raise CouldNotAskError(f"no SSH at {self._where} ({error.strerror or error})") from None
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._transport = _Transport(link)
        try:
            self.host_key = self._log_in(address.host_key, keys)
        except BaseException:
            self.close()
            raise

    def _log_in(self, pinned: str | None, keys: list[paramiko.PKey]) -> str:
        pin = pinned.split()[:2] if pinned else None
        try:
            options = self._transport.get_security_options()
            if pin:
                # A server has several keys, and shows the kind that we ask for first.
                kind = "rsa-sha2" if pin[0] == "ssh-rsa" else pin[0]
                options.key_types = sorted(options.key_types, key=lambda name: not name.startswith(kind))
            self._transport.start_client(timeout=DIAL_SECONDS)
            shown = self._transport.get_remote_server_key()
            if pin and pin != [shown.get_name(), shown.get_base64()]:
                raise HostKeyError(f"The SSH host key at {self._where} is not the one that was pinned.")
            for key in keys:
                try:
                    self._transport.auth_publickey(self._where.rpartition("@")[0], key)
                except paramiko.AuthenticationException:
                    continue
                if self._transport.is_authenticated():
                    return f"{shown.get_name()} {shown.get_base64()}"
        except (paramiko.SSHException, OSError, EOFError) as error:
            raise CouldNotAskError(f"no SSH at {self._where} ({str(error) or 'the connection was closed'})") from None
        raise LoginRefusedError(f"{self._where} does not accept the key")

    def host_key_for_steps(self) -> str | None:
        """A key of this server's that pulumi-command can pin, if it has one. Ask once a command has run.

        The plugin asks for an RSA key with SHA-1 signatures, which OpenSSH has refused since 8.8."""
        if not self.host_key.startswith("ssh-rsa "):
            return self.host_key
        for blob in self._transport.announced_host_keys:
            if (kind := paramiko.Message(blob).get_text()) == "ssh-ed25519" or kind.startswith("ecdsa-"):
                return f"{kind} {base64.b64encode(blob).decode()}"
        return self.host_key if "ssh-rsa" in self._transport.host_key_algorithms else None

    @property
    def alive(self) -> bool:
        return self._transport.is_active()

    def run(self, command: str, stdin: str | IO[bytes] = "", seconds: float = 60, limit: float = 0) -> Result:
        """`seconds` limits each silence, and `limit`, if given, the whole. Both output streams come back as one."""
        source = io.BytesIO(stdin.encode()) if isinstance(stdin, str) else stdin
        try:
            with self._closing_after(limit), self._transport.open_session(timeout=DIAL_SECONDS) as channel:
                channel.settimeout(seconds)
                channel.set_combine_stderr(True)
                with self._closing_after(seconds):
                    channel.exec_command(command)
                try:
                    while chunk := source.read(1 << 18):
                        channel.sendall(chunk)
                    channel.shutdown_write()
                except OSError:
                    # A command may end without reading its input; its own words then say why.
                    if not channel.closed:
                        raise
                output = channel.makefile("rb").read().decode(errors="replace")
                if channel.status_event.wait(seconds) and channel.exit_status >= 0:
                    return Result(channel.exit_status, output)
        except (paramiko.SSHException, OSError, EOFError):
            pass
        self.close()
        raise OutcomeUnknownError(f"the SSH connection to {self._where} broke or timed out")

    @contextmanager
    def _closing_after(self, seconds: float) -> Iterator[None]:
        """Some of paramiko's waits have no time limit of their own."""
        timer = threading.Timer(seconds, self.close)
        timer.daemon = True
        if seconds:
            timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def run_script(address: Address, private_key: str, script: str, seconds: float = 60) -> Result:
    """The script travels on stdin, so nothing in it shows in a process list."""
    with Connection(address, private_key) as connection:
        return connection.run(address.own("bash -s"), script, seconds)


def key_path(key_file: str) -> Path:
    """The reaper often runs on another computer than `up` did, where the key lies elsewhere."""
    return Path(os.environ.get("GPULADDER_SLURM_KEY") or key_file).expanduser()


def _keys(address: Address, private_key: str | None) -> list[paramiko.PKey]:
    if address.key_file is None:
        return [paramiko.Ed25519Key.from_private_key(io.StringIO(private_key))]
    if not address.key_file:
        return list(paramiko.Agent().get_keys())
    path = key_path(address.key_file)
    try:
        return [paramiko.PKey.from_path(path)]
    except (OSError, ValueError, TypeError, paramiko.SSHException, paramiko.pkey.UnknownKeyType) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is no private key, or has a passphrase"
        raise CredentialsError(
            f"Cannot use {path} for {address.host}: {reason}. Fix the cluster's `key`, or leave it out to use "
            "the SSH agent."
        ) from None
