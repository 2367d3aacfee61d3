"""Which of this machine's network interfaces leads to the other nodes."""

import array
import fcntl
import ipaddress
import socket
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_SIOCGIFCONF = 0x8912
# A `struct ifreq`: a name, and a `sockaddr_in` in a union.
_REQUEST = struct.Struct("16s4x4s16x")
_MOST_ADDRESSES = 4096
_ROUTES = Path("/proc/thread-self/net/route")


def private_interface(ips: Sequence[str], rank: int) -> str:
    """The one that holds this node's address, or else the route to another node. Empty if there is none."""
    if is_loopback(ips[rank]):
        return "lo"
    peers = (ip for ip in ips if ip != ips[rank])
    return _interfaces_by_address().get(ips[rank]) or _interface_towards(next(peers, ips[rank]))


def is_loopback(ip: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(ip).is_loopback
    return False


def _interfaces_by_address() -> dict[str, str]:
    """From the kernel, since many images have no `ip`."""
    found = {}
    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        table = array.array("B", bytes(_REQUEST.size * _MOST_ADDRESSES))
        answer = fcntl.ioctl(probe, _SIOCGIFCONF, struct.pack("iP", len(table), table.buffer_info()[0]))
        for name, address in _REQUEST.iter_unpack(table.tobytes()[: struct.unpack("iP", answer)[0]]):
            found[socket.inet_ntoa(address)] = name.partition(b"\0")[0].decode()
    with suppress(OSError):
        for address, *_, name in map(str.split, Path("/proc/net/if_inet6").read_text().splitlines()):
            found[str(ipaddress.IPv6Address(bytes.fromhex(address)))] = name
    return found


def _interface_towards(peer: str) -> str:
    """That of the narrowest IPv4 route that has it."""
    routes = []
    with suppress(OSError):
        address = int.from_bytes(socket.inet_aton(peer), sys.byteorder)
        for name, network, *_, metric, mask, _, _, _ in map(str.split, _ROUTES.read_text().splitlines()[1:]):
            if address & int(mask, 16) == int(network, 16):
                routes.append((int(mask, 16).bit_count(), -int(metric), name))
    return max(routes)[-1] if routes else ""
