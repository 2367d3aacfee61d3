"""An SSH server that can be opened, closed and cut off at any moment."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import asyncssh
from asyncssh.forward import SSHForwarder

from sandbox.machines.session import Session
from sandbox.site import Site

LOOPBACK = "127.0.0.1"

Authorize = Callable[[str, asyncssh.SSHKey], bool]


def reserve(address: str = LOOPBACK, port: int = 0) -> socket.socket:
    """Hold a port without listening, so that connections are refused and nobody else gets it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    holder.bind((address, port))
    return holder


class Sshd:
    def __init__(
        self,
        site: Site,
        authorize: Authorize,
        run: Callable[[Session], Awaitable[None]],
        sftp_home: Path | None = None,
        sftp_start: Callable[[], Path] = Path,
    ) -> None:
        """`sftp_start` finds the folder that an SFTP session starts in, which may be relative to `sftp_home`."""
        self._site = site
        self.authorize = authorize
        self.run = run
        self.sftp_home = sftp_home
        self.sftp_start = sftp_start
        # For forwarded connections. A machine with a network of its own replaces it.
        self.new_socket: Callable[[], socket.socket] = socket.socket
        self.connections: set[asyncssh.SSHServerConnection] = set()
        self._listener: socket.socket | None = None
        self.renew_host_key()

    def renew_host_key(self) -> None:
        self._host_key = asyncssh.generate_private_key("ssh-ed25519")

    def use_host_key(self, private_key: str) -> None:
        self._host_key = asyncssh.import_private_key(private_key)

    @property
    def public_host_key(self) -> str:
        return self._host_key.export_public_key().decode().strip()

    def open(self, address: str, port: int) -> None:
        if self._listener is None:
            self._listener = reserve(address, port)
            self._listener.listen()
            self._listener.setblocking(False)
            asyncio.get_running_loop().add_reader(self._listener, self._accept, self._listener)

    def close(self) -> None:
        """Refuse new connections. Those already made stay."""
        if self._listener:
            asyncio.get_running_loop().remove_reader(self._listener)
            self._listener.close()
            self._listener = None

    def go_silent(self) -> None:
        """New connections are still taken by the system, but nothing is read from any."""
        if self._listener:
            asyncio.get_running_loop().remove_reader(self._listener)
        for connection in self.connections:
            cast(Any, connection)._transport.pause_reading()

    def cut_off(self) -> None:
        self.close()
        for connection in list(self.connections):
            connection.abort()

    @property
    def is_open(self) -> bool:
        return self._listener is not None

    @property
    def address(self) -> tuple[str, int] | None:
        return self._listener.getsockname() if self._listener else None

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            client = listener.accept()[0]
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._site.spawn(self._greet(client))

    async def _greet(self, client: socket.socket) -> None:
        with suppress(OSError, asyncssh.Error):  # Port probes and refused logins.
            await asyncssh.run_server(
                client,
                config=None,
                server_factory=partial(_Connection, self),
                server_host_keys=[self._host_key],
                gss_host=None,
                encoding=None,
                line_editor=False,
                agent_forwarding=False,
            )


class _Connection(asyncssh.SSHServer):
    def __init__(self, sshd: Sshd) -> None:
        self._sshd = sshd

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn
        self._sshd.connections.add(conn)

    def connection_lost(self, exc: Exception | None) -> None:
        self._sshd.connections.discard(self._connection)

    def public_key_auth_supported(self) -> bool:
        return True

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        self._connection.set_extra_info(client_key=key)
        return self._sshd.is_open and self._sshd.authorize(username, key)

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> Any:
        """`ssh -L` and an editor's `ssh -D`. They reach the machine's loopback, and nothing else."""
        is_allowed = self._sshd.sftp_home and dest_host in ("localhost", LOOPBACK)
        return self._forward(dest_port) if is_allowed else False

    async def _forward(self, port: int) -> SSHForwarder:
        loop, end = asyncio.get_running_loop(), self._sshd.new_socket()
        end.setblocking(False)
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            await loop.sock_connect(end, (LOOPBACK, port))
        except (OSError, OverflowError) as error:
            end.close()
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, str(error)) from None
        return _Tunnel((await loop.create_connection(SSHForwarder, sock=end))[1])

    def unix_connection_requested(self, dest_path: str) -> bool:
        home = self._sshd.sftp_home
        return bool(home and Path(dest_path).resolve().is_relative_to(home.parent))

    def session_requested(self) -> Any:
        channel = self._connection.create_server_channel(encoding=None)
        # asyncssh accepts every variable and has no public hook; sshd without AcceptEnv accepts none.
        cast(Any, channel)._process_env_request = lambda packet: False
        home = self._sshd.sftp_home
        sftp = partial(_HomeFiles, home=home, start=self._sshd.sftp_start) if home else None
        return channel, asyncssh.SSHServerProcess(self._sshd.run, sftp, 3, False)


class _Tunnel(SSHForwarder):
    def eof_received(self) -> bool:
        """sshd closes a channel once both sides have finished, and asyncssh leaves it open if the client was last."""
        if not (is_open := super().eof_received()):
            asyncio.get_running_loop().call_soon(self.close)
        return is_open


class _HomeFiles(asyncssh.SFTPServer):
    """SFTP that stays on the machine's own disks."""

    def __init__(self, channel: asyncssh.SSHServerChannel[bytes], home: Path, start: Callable[[], Path]) -> None:
        super().__init__(channel)
        self._home, self._start = home, home / start()

    def map_path(self, path: bytes) -> bytes:
        mapped = Path(os.path.normpath(self._start / os.fsdecode(path)))
        if not mapped.is_relative_to(self._home.parent):
            raise asyncssh.SFTPPermissionDenied("Permission denied")
        return os.fsencode(mapped)

    def exit(self) -> None:
        """scp fails unless it is told a status."""
        self.channel.exit(0)
