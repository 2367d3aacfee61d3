"""The private network that the members of groups are on, whichever cloud rents them out.

With the privilege, each member has a network namespace. Without it, each has only a loopback address of its own."""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Address
from typing import TypeVar

from sandbox.network.bridge import SUBNET, Bridge, Link, can_make_links

T = TypeVar("T")
# Whether the machine at that private address may open connections to this one.
Admits = Callable[[str], bool]


@dataclass(eq=False)
class Port:
    """One machine's place on the network."""

    # How many machines have joined before it.
    number: int
    address: str
    admits: Admits
    interface: str
    is_split: bool = False
    # Only while the machine is on, and has a namespace.
    link: Link | None = None

    def call(self, function: Callable[[], T]) -> T:
        """The sockets and the processes that the function makes are on the machine's network."""
        return self.link.namespace.call(function) if self.link else function()


class PrivateNetwork:
    def __init__(self) -> None:
        # It counts only until the first address is given out.
        self.wants_namespaces = True
        self._ports: list[Port] = []
        self._addresses_given = self._joined = 0
        self._is_stale = False

    @cached_property
    def _bridge(self) -> Bridge | None:
        return Bridge() if self.wants_namespaces and can_make_links() else None

    @cached_property
    def _first_address(self) -> IPv4Address:
        # At random on loopback, which other sandboxes share.
        return (
            SUBNET[257] if self._bridge else IPv4Address(f"127.{1 + secrets.randbelow(250)}.{secrets.randbelow(250)}.1")
        )

    @property
    def has_namespaces(self) -> bool:
        return self._bridge is not None

    def new_address(self) -> str:
        self._addresses_given += 1
        return str(self._first_address + self._addresses_given - 1)

    def join(self, address: str, admits: Admits, interface: str) -> Port:
        self._ports.append(port := Port(self._joined, address, admits, interface))
        self._joined += 1
        self.apply_rules()
        return port

    def leave(self, port: Port) -> None:
        self._ports.remove(port)

    def connect(self, port: Port) -> None:
        if self._bridge and not port.link:
            port.link = Link(self._bridge, port.address, port.interface)
            self._filter(port)

    def disconnect(self, port: Port) -> None:
        if port.link:
            port.link.close()
            port.link = None

    def split(self, port: Port, is_split: bool) -> None:
        port.is_split = is_split
        self._filter_all()

    def apply_rules(self) -> None:
        """Once for all the changes of one turn of the loop, since it takes a process for each machine."""
        if self._ports and not self._is_stale:
            self._is_stale = True
            asyncio.get_running_loop().call_soon(self._filter_all)

    def admitted_by(self, port: Port) -> list[str]:
        return [other.address for other in self._ports if other is not port and port.admits(other.address)]

    def close(self) -> None:
        if bridge := vars(self).get("_bridge"):
            bridge.close()

    def _filter_all(self) -> None:
        self._is_stale = False
        for port in self._ports:
            self._filter(port)

    def _filter(self, port: Port) -> None:
        if port.link:
            cut_off = [str(SUBNET)] if port.is_split else [it.address for it in self._ports if it.is_split]
            port.link.filter(self.admitted_by(port), cut_off)
