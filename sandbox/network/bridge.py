"""A bridge in a namespace of the sandbox's own, and the machines' links to it. This computer's network is untouched."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cache
from ipaddress import IPv4Address, IPv4Network
from itertools import count

from sandbox.network.namespace import Namespace
from sandbox.network.relay import Relay

SUBNET = IPv4Network("10.128.0.0/16")
_numbers = count()


class Bridge:
    def __init__(self) -> None:
        self.namespace = Namespace()
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.namespace.ip("link add name bridge0 up type bridge")
            on_failure.pop_all()

    def close(self) -> None:
        self.namespace.close()


class Link:
    """The network of one boot of one machine. It admits nobody until `filter` is called."""

    def __init__(self, bridge: Bridge, address: str, interface: str) -> None:
        self._interface, self._rules = interface, list[str]()
        with ExitStack() as undo:
            self.namespace = undo.enter_context(closing(Namespace()))
            self.namespace.ip("link set dev lo up")
            relay = undo.enter_context(closing(Relay(self.namespace)))
            self.namespace.iptables(*relay.rules(), "*filter", ":INPUT DROP", "COMMIT")
            # From the address, so that the others' caches are still right after a restart.
            mac, port = f"42:01:{IPv4Address(address).packed.hex(':')}", f"port{next(_numbers)}"
            bridge.namespace.ip(
                f"link add name {port} type veth peer name {interface} address {mac} netns {self.namespace.path}",
                f"link set dev {port} master bridge0 up",
            )
            self._unplug = undo.enter_context(ExitStack())
            self._unplug.callback(bridge.namespace.ip, f"link delete dev {port}")
            self.namespace.ip(
                f"address add {address}/{SUBNET.prefixlen} dev {interface}",
                f"link set dev {interface} up",
                # Nothing answers there. Programs find their own address by asking for the route to a far one.
                f"route add default via {SUBNET[1]}",
            )
            self._undo = undo.pop_all()

    def filter(self, admitted: Sequence[str], cut_off: Sequence[str]) -> None:
        """As a cloud's firewall, it drops without a word, and lets in the replies to what the machine has sent."""
        rules = [
            "-A INPUT -i lo -j ACCEPT",
            *(f"-A INPUT -s {address} -j DROP" for address in cut_off),
            "-A INPUT -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT",
            *(f"-A INPUT -s {address} -j ACCEPT" for address in admitted),
            # Or each look-up of a name would wait for a server that is not there.
            f"-A OUTPUT -o {self._interface} ! -d {SUBNET} -j REJECT",
        ]
        if rules != self._rules:
            self.namespace.iptables("*filter", ":INPUT DROP", *rules, "COMMIT")
            self._rules = rules

    def unplug(self) -> None:
        self._unplug.close()

    def close(self) -> None:
        self._undo.close()


@cache
def can_make_links() -> bool:
    """It takes Linux, root, `ip`, iptables and several of the kernel's modules, so the only way to know is to try."""
    if sys.platform != "linux":
        return False
    try:
        with closing(Bridge()) as bridge, closing(Link(bridge, str(SUBNET[2]), "eth0")) as link:
            link.filter([], [])
    except OSError:
        return False
    return True
