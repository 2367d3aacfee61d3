"""Claims the members of a group, each on a server of its own: all of them, or none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuladder.core.errors import CouldNotAskError, OutcomeUnknownError, TryElsewhereError
from gpuladder.core.order import Order
from gpuladder.core.records import Machine, Marker, Rung, Site, node_name
from gpuladder.lanes.hosts.claimed_servers import ClaimedServers
from gpuladder.lanes.hosts.group_offers import Stocks
from gpuladder.lanes.hosts.network import try_network
from gpuladder.lanes.hosts.servers import Servers, outcomes, reasons, server_of
from gpuladder.lanes.hosts.settings import HostsSettings


@dataclass
class GroupClaim:
    site: Site
    servers: Servers
    order: Order
    marker: Marker
    ranks: Sequence[int]
    beside: Sequence[Machine]

    def run(self, rung: Rung, stocks: Stocks) -> list[Machine]:
        """A server that refuses its claim is left out, and the choice is made again."""
        settings, kept = self.order.settings, {server_of(it): it for it in self.beside}
        free = {host: it for host, it in stocks.like(rung, settings).items() if it.stock != "none" and host not in kept}
        if len(free) < len(self.ranks):
            why = stocks.why_few_are_free(rung, settings)
            raise TryElsewhereError(
                "no-capacity", f"{len(free)} of the {len(self.ranks)} servers needed are free{f' ({why})' * bool(why)}"
            )
        given = HostsSettings.of(settings).hosts_addresses
        lanes = {host: self.servers.lane(host) for host in free} | {
            host: self.servers.lane_of(it) for host, it in kept.items()
        }
        network = try_network(
            {host: lane.server for host, lane in lanes.items()},
            given | {host: it.private_ip or "" for host, it in kept.items()},
        )
        refusals: dict[str, object] = {}
        while chosen := network.choose(list(kept), [it for it in free if it not in refusals], len(self.ranks)):
            members, refused = self._claim_all(chosen, free)
            if not refused:
                return members
            refusals |= refused
        if refusals:
            raise TryElsewhereError("no-capacity", reasons(refusals))
        raise TryElsewhereError(
            "no-network", f"too few of the servers reach each other: {network.why_not(list(lanes))}"
        )

    def _claim_all(
        self, addresses: Mapping[str, str], rungs: Mapping[str, Rung]
    ) -> tuple[list[Machine], Mapping[str, object]]:
        """The members, or else the servers that refused, once the other claims have been released."""
        hosts, noted = list(addresses), ClaimedServers(self.order.token)
        new = set(hosts) - noted.read()
        noted.add(hosts)

        def claim(host: str) -> Machine:
            rank = self.ranks[hosts.index(host)]
            about = {"name": node_name(self.order.request.machine_name, rank), "site": self.site.key, "server": host}
            about |= {"servers": self.site.access["servers"], "rank": str(rank), "privateIp": addresses[host]}
            member = self.servers.lane(host).claim_as(rungs[host], self.order, self.marker, about)
            return self.servers.as_seen_on(host, [member])[0]

        members, refused = outcomes(claim, hosts)
        if not refused:
            return list(members.values()), {}
        _, unreleased = outcomes(lambda host: self.servers.lane(host).delete(members[host]), list(members))
        in_doubt = unreleased | {host: it for host, it in refused.items() if isinstance(it, CouldNotAskError)}
        noted.remove(new - set(in_doubt))
        if in_doubt:
            raise OutcomeUnknownError(reasons(in_doubt))
        for error in refused.values():
            if not isinstance(error, TryElsewhereError):
                raise error
        return [], refused
