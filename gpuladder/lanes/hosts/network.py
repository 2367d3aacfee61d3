"""Finds which of the servers reach each other, and at which addresses, by having each call the others."""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from gpuladder.core.errors import CouldNotAskError
from gpuladder.core.groups import on_each
from gpuladder.lanes.hosts.server import Answer, Server, shell_file

_SECONDS = 60


@dataclass
class Network:
    # By server: its addresses, best first.
    addresses: dict[str, list[str]] = field(default_factory=dict)
    # Each caller, with a server that answered it and the address at which that was.
    reached: set[tuple[str, str, str]] = field(default_factory=set)
    # By server, why it can be in no group.
    unusable: dict[str, str] = field(default_factory=dict)

    def choose(self, kept: Sequence[str], candidates: Sequence[str], count: int) -> dict[str, str] | None:
        """So many of the candidates, each with its address, that reach each other and those that are kept."""
        for first in range(len(candidates)):
            chosen: list[str] = []
            for host in (*candidates[first:], *candidates[:first]):
                if self._addresses_among([*kept, *chosen, host]):
                    chosen.append(host)
                if len(chosen) == count and (found := self._addresses_among([*kept, *chosen])):
                    return {host: found[host] for host in chosen}
        return None

    def why_not(self, hosts: Sequence[str]) -> str:
        reasons = [f"{host}: {self.unusable[host]}" for host in hosts if host in self.unusable]
        usable = [host for host in hosts if host not in self.unusable]
        for index, host in enumerate(usable):
            if same := [other for other in usable[:index] if self._is_one_computer(host, other)]:
                reasons.append(f"{host} and {same[0]} have the same address")
            elif apart := [it for it in usable if it != host and not self._reached_by(host, [it])]:
                reasons.append(f"{', '.join(apart)} cannot reach {host} at {' or '.join(self.addresses[host])}")
        return "; ".join(reasons[:5]) or "they have no network in common"

    def _addresses_among(self, hosts: Sequence[str]) -> dict[str, str] | None:
        found: dict[str, str] = {}
        for host in hosts:
            common = self._reached_by(host, [it for it in hosts if it != host])
            if not common or any(self._is_one_computer(host, other) for other in found):
                return None
            found[host] = common[0]
        return found if len(set(found.values())) == len(found) else None

    def _reached_by(self, host: str, callers: Sequence[str]) -> list[str]:
        own = () if host in self.unusable else self.addresses.get(host, ())
        return [address for address in own if all((it, host, address) in self.reached for it in callers)]

    def _is_one_computer(self, one: str, other: str) -> bool:
        """Two names in `hosts` may be one computer, whose nodes would want the same ports."""
        return set(self.addresses[one]) == set(self.addresses[other])


def try_network(servers: Mapping[str, Server], given: Mapping[str, str]) -> Network:
    """`given` has the addresses that are known already, by server. Each other server finds its own."""
    network, words = Network(), {host: secrets.token_hex(8) for host in servers}
    # By server, for each of its listeners: the address, the port, the process and its birth.
    listeners: dict[str, list[list[str]]] = {}

    def ask(host: str, verb: str, **values: str) -> Answer:
        return servers[host].ask(verb, values, _SECONDS, shell_file("network"))

    def listen(host: str) -> None:
        try:
            answer = ask(host, "listen", given=given.get(host, ""), word=words[host])
        except CouldNotAskError as error:
            network.unusable[host] = str(error)
            return
        if lines := [line.split() for line in answer.lines.get("listens", ())]:
            listeners[host], network.addresses[host] = lines, [line[0] for line in lines]
        elif reason := answer.first("refused"):
            network.unusable[host] = reason
        elif host in given:
            network.unusable[host] = f"{given[host]} is not one of its addresses; check `hostsAddresses`"
        else:
            network.unusable[host] = "no private address was found on it; give one in `hostsAddresses`"

    def reach(host: str) -> None:
        others = {words[it]: it for it in listeners if it != host}
        targets = (f"{address} {port} {word}" for word, it in others.items() for address, port, *_ in listeners[it])
        try:
            answer = ask(host, "reach", targets="\n".join(targets))
        except CouldNotAskError as error:
            network.unusable[host] = str(error)
            return
        network.reached.update([(host, others[it.split()[1]], it.split()[0]) for it in answer.lines.get("reached", ())])

    def stop_listening(host: str) -> None:
        # A listener also ends by itself.
        with suppress(CouldNotAskError):
            ask(host, "stop_listening", listeners="\n".join(" ".join(line[2:]) for line in listeners[host]))

    try:
        on_each(listen, list(servers))
        on_each(reach, list(listeners) if len(listeners) > 1 else [])
    finally:
        on_each(stop_listening, list(listeners))
    return network
