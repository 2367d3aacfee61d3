"""Firewall rules, and whom they let in."""

import time
from collections.abc import Callable, Sequence
from ipaddress import ip_address, ip_network
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from sandbox.credentials import GOOGLE_PROJECT
from sandbox.gce import rules
from sandbox.gce.errors import Json, already_exists, invalid, link_of, not_found, project_in
from sandbox.gce.operations import Operations, numeric_id
from sandbox.gce.section import SeededFirewall
from sandbox.site import rfc3339


class Source(NamedTuple):
    address: str
    tags: Sequence[str] = ()


_CLIENT = Source("127.0.0.1")
# The private network lets a machine in on all ports or on none, so this one stands for all.
_ANY_PORT = 29500


class _Traffic(rules.Body):
    protocol: str = Field(alias="IPProtocol")
    ports: list[Annotated[str, Field(pattern=r"^\d+(-\d+)?$")]] = Field(default_factory=list)

    def covers(self, port: int) -> bool:
        spans = [entry.split("-") for entry in self.ports]
        in_range = not spans or any(int(span[0]) <= port <= int(span[-1]) for span in spans)
        return self.protocol in ("tcp", "6", "all") and in_range


class _Rule(rules.Body):
    name: str
    description: str = ""
    network: str = "global/networks/default"
    priority: int = Field(default=1000, ge=0, le=65535)
    direction: Literal["INGRESS", "EGRESS"] = "INGRESS"
    disabled: bool = False
    allowed: list[_Traffic] = Field(default_factory=list)
    denied: list[_Traffic] = Field(default_factory=list)
    source_ranges: list[str] = Field(default_factory=list)
    source_tags: list[str] = Field(default_factory=list)
    target_tags: list[str] = Field(default_factory=list)
    log_config: Json = Field(default={"enable": False})

    def applies(self, network: str, tags: list[str], port: int, source: Source) -> bool:
        ranges = self.source_ranges or ([] if self.source_tags else ["0.0.0.0/0"])
        in_range = any(ip_address(source.address) in ip_network(it, strict=False) for it in ranges)
        return (
            self.direction == "INGRESS"
            and not self.disabled
            and network_link(self.network) == network_link(network)
            and (not self.target_tags or not set(tags).isdisjoint(self.target_tags))
            and (in_range or not set(source.tags).isdisjoint(self.source_tags))
            and any(traffic.covers(port) for traffic in self.allowed + self.denied)
        )


def network_link(network: str, project: str = GOOGLE_PROJECT) -> str:
    return f"{link_of(project_in(network, project))}/global/networks/{network.rpartition('/')[2]}"


class Firewalls:
    """The rules of one project, which govern that project's networks alone."""

    def __init__(self, operations: Operations, ssh_port: int, on_change: Callable[[], None], project: str) -> None:
        self._project = project
        self._operations = operations
        self._ssh_port = ssh_port
        self._on_change = on_change
        self._resources: dict[str, Json] = {}

    def seed(self, seeds: list[SeededFirewall]) -> None:
        allowed = [{"IPProtocol": "tcp", "ports": [str(self._ssh_port)]}]
        for seed in seeds:
            body = {"name": seed.name, "targetTags": seed.target_tags, "sourceRanges": ["0.0.0.0/0"]}
            rule = _Rule.model_validate(body | {"allowed": allowed})
            self._resources.setdefault(seed.name, _resource(rule, self._project))

    def admit_ssh(self, network: str, tags: list[str], *, default_rule: bool) -> bool:
        """`default_rule` is the one that Google puts on a new project's default network, default-allow-ssh."""
        return self._admit(network, tags, self._ssh_port, _CLIENT, default_rule)

    def admit_peer(self, network: str, tags: list[str], source: Source, *, default_rule: bool) -> bool:
        """For another VM of the network. `default_rule` is the default network's default-allow-internal."""
        return self._admit(network, tags, _ANY_PORT, source, default_rule)

    def _admit(self, network: str, tags: list[str], port: int, source: Source, default_rule: bool) -> bool:
        every = [_Rule.model_validate(resource) for resource in self._resources.values()]
        if default_rule:
            allowed = [{"IPProtocol": "tcp", "ports": [str(port)]}]
            every.append(_Rule.model_validate({"name": "default-allow", "priority": 65534, "allowed": allowed}))
        matching = [rule for rule in every if rule.applies(network, tags, port, source)]
        first = min(matching, key=lambda rule: (rule.priority, not rule.denied), default=None)
        return first is not None and not first.denied

    def all(self) -> list[Json]:
        return [self._resources[name] for name in sorted(self._resources)]

    def get(self, name: str) -> Json:
        if name not in self._resources:
            raise not_found(f"projects/{self._project}/global/firewalls/{name}")
        return self._resources[name]

    def insert(self, body: object, request_id: str | None) -> Json:
        rule = _checked(body, self._project)
        if rule.name in self._resources:
            raise already_exists(f"projects/{self._project}/global/firewalls/{rule.name}")
        # Listed at once, in force only when the operation ends.
        resource = self._resources[rule.name] = _resource(rule, self._project)
        return self._begin("insert", resource, request_id, lambda: None)

    def patch(self, name: str, body: object, request_id: str | None) -> Json:
        old = self.get(name)
        rule = _checked(old | body if isinstance(body, dict) else body, self._project)
        if rule.name != name:
            raise invalid("resource.name", rule.name, "A firewall rule cannot be renamed.")
        new = _resource(rule, self._project) | {key: old[key] for key in ("id", "creationTimestamp")}

        def change() -> None:
            old.clear()
            old.update(new)

        return self._begin("patch", old, request_id, change)

    def delete(self, name: str, request_id: str | None) -> Json:
        return self._begin("delete", self.get(name), request_id, lambda: self._resources.pop(name, None))

    def _begin(self, kind: str, resource: Json, request_id: str | None, change: Callable[[], object]) -> Json:
        async def work() -> None:
            change()
            self._on_change()

        target = f"global/firewalls/{resource['name']}"
        return self._operations.begin(kind, target, resource["id"], request_id, work, link_of(self._project))


def _checked(body: object, project: str) -> _Rule:
    rule = rules.parse(_Rule, body)
    if project_in(rule.network, project) != project:
        raise invalid("resource.network", rule.network, "A firewall rule must be in the project of its network.")
    rules.check_name("resource.name", rule.name)
    for tag in rule.target_tags:
        rules.check_name("resource.targetTags", tag)
    if bool(rule.allowed) == bool(rule.denied):
        raise invalid("resource.allowed", "", "Exactly one of allowed and denied must be given.")
    for source in rule.source_ranges:
        try:
            ip_network(source, strict=False)
        except ValueError:
            raise invalid("resource.sourceRanges", source, "Must be a CIDR address range.") from None
    return rule


def _resource(rule: _Rule, project: str) -> Json:
    return {key: value for key, value in rule.model_dump(by_alias=True).items() if value != []} | {
        "kind": "compute#firewall",
        "id": numeric_id(),
        "creationTimestamp": rfc3339(time.time()),
        "network": network_link(rule.network, project),
        "selfLink": f"{link_of(project)}/global/firewalls/{rule.name}",
    }
