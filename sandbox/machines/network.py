"""The private network that the members of groups are on, whichever cloud rents them out."""

import secrets
from collections.abc import Callable
from ipaddress import IPv4Address

# Whether the machine at that private address may open connections to this one.
Admits = Callable[[str], bool]


class Port:
    """One machine's place on the network."""

    def __init__(self, address: str, admits: Admits, interface: str) -> None:
        self.address, self.admits, self.interface = address, admits, interface


class PrivateNetwork:
    def __init__(self) -> None:
        # At random, since other sandboxes share this computer's loopback.
        self._last = IPv4Address(f"127.{1 + secrets.randbelow(250)}.{secrets.randbelow(250)}.0")
        self._ports: list[Port] = []

    def new_address(self) -> str:
        self._last += 1
        return str(self._last)

    def join(self, address: str, admits: Admits, interface: str) -> Port:
        self._ports.append(port := Port(address, admits, interface))
        return port

    def leave(self, port: Port) -> None:
        self._ports.remove(port)

    def apply_rules(self) -> None:
        """Loopback addresses have no firewall between them."""

    def admitted_by(self, port: Port) -> list[str]:
        return [other.address for other in self._ports if other is not port and port.admits(other.address)]
