"""Leads a machine that has a loopback of its own to the servers on this computer's, such as the sandbox itself."""

import asyncio
import socket
import struct
from contextlib import suppress
from pathlib import Path

from sandbox.network.namespace import Namespace

_LOOPBACK = "127.0.0.1"
# From <linux/in.h>.
_IP_TRANSPARENT = 19


class Relay:
    def __init__(self, namespace: Namespace) -> None:
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._listener = namespace.call(socket.socket)
        self._listener.setsockopt(socket.IPPROTO_IP, _IP_TRANSPARENT, 1)
        self._listener.bind((_LOOPBACK, 0))
        self._listener.listen(socket.SOMAXCONN)
        self._listener.setblocking(False)
        self._loop.add_reader(self._listener, self._accept)

    def rules(self) -> list[str]:
        """The relay gets a connection to a port on which the machine itself has no server.

        It cannot refuse one, only reset it. So it gets only the ports that the kernel hands out, as the servers of
        the sandbox and of tests have, and a program that asks whether a well-known port is free learns the truth."""
        first, last = Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()
        opening = f"-A PREROUTING -d {_LOOPBACK} -p tcp --syn --dport {first}:{last}"
        to_relay = f"-j TPROXY --on-ip {_LOOPBACK} --on-port {self._listener.getsockname()[1]}"
        return [
            "*mangle",
            # What is left of an earlier relayed connection would pass for a server of the machine's.
            f"{opening} -m socket --transparent {to_relay}",
            f"{opening} -m socket --nowildcard -j ACCEPT",
            f"{opening} {to_relay}",
            "COMMIT",
        ]

    def close(self) -> None:
        self._loop.remove_reader(self._listener)
        self._listener.close()
        for task in self._tasks:
            task.cancel()

    def _accept(self) -> None:
        with suppress(OSError):
            inner = self._listener.accept()[0]
            task = self._loop.create_task(self._carry(inner))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(lambda _: inner.close())

    async def _carry(self, inner: socket.socket) -> None:
        with socket.socket() as outer:
            for end in (inner, outer):
                end.setblocking(False)
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                # A transparent socket has the address that its client dialled.
                await self._loop.sock_connect(outer, (_LOOPBACK, inner.getsockname()[1]))
                async with asyncio.TaskGroup() as both:
                    both.create_task(self._copy(inner, outer))
                    both.create_task(self._copy(outer, inner))
            except* OSError:
                for end in (inner, outer):
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    async def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        while data := await self._loop.sock_recv(source, 1 << 18):
            await self._loop.sock_sendall(sink, data)
            # Neither call yields while it has something to do.
            await asyncio.sleep(0)
        sink.shutdown(socket.SHUT_WR)
