"""A VM's network: which project holds it, and which addresses must be kept out of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, ip_network, summarize_address_range


@dataclass(frozen=True)
class Network:
    # In a Shared VPC this is the host project, which also holds the network's firewall rules.
    project: str
    name: str

    def subnet_path(self, subnet: str, region: str) -> str:
        return subnet if "/" in subnet else f"projects/{self.project}/regions/{region}/subnetworks/{subnet}"


def network_of(project: str, network: str, subnet: str | None) -> Network:
    """Either setting may be a path that names another project."""
    named = (path.partition("projects/")[2].partition("/")[0] for path in (network, subnet or ""))
    return Network(next(filter(None, named), project), network.rpartition("/")[2])


def outside(ranges: Iterable[str]) -> list[str]:
    """The IPv4 ranges that cover every address but these. Our VMs have no IPv6 address."""
    networks = sorted(network for network in map(ip_network, ranges) if isinstance(network, IPv4Network))
    gaps, start = [], 0
    for network in networks:
        gaps.append((start, int(network.network_address) - 1))
        start = max(start, int(network.broadcast_address) + 1)
    gaps.append((start, 2**32 - 1))
    return [
        str(network)
        for first, last in gaps
        if first <= last
        for network in summarize_address_range(IPv4Address(first), IPv4Address(last))
    ]
