"""What a group has besides its VMs: two firewall rules and a compact placement policy.

The rules are made before the policy and deleted after it. So where a stack has no such rule, it has no policy."""

from contextlib import suppress
from typing import Any

from gpuladder.core.errors import CouldNotAskError
from gpuladder.core.groups import on_each
from gpuladder.core.records import Marker, Record
from gpuladder.lanes.gcp.compute import Compute, Page, pages
from gpuladder.lanes.gcp.instances import network_tag
from gpuladder.lanes.gcp.refusals import NameTakenError, NotFoundError

# Just after the rule that lets the members in, since at the same priority a denial wins.
DENIAL_PRIORITY = 1
_LAST_PORT = 65535


class _Policy(Record):
    name: str
    region: str


class _Scope(Record):
    resource_policies: list[_Policy] = []


class _Policies(Page):
    items: dict[str, _Scope] = {}


def rule_names(token: str) -> tuple[str, str]:
    return f"{network_tag(token)}-peers", f"{network_tag(token)}-others"


def policy_name(marker: Marker) -> str:
    return f"{network_tag(marker.token)}-{marker.group}"


def _rules(token: str, network: str, ssh_port: int) -> list[dict[str, Any]]:
    """The default network lets all of its VMs reach each other, so the others must be denied. SSH has its own rules."""
    (peers, others), tags = rule_names(token), [network_tag(token)]
    ports = [f"{first}-{last}" for first, last in ((0, ssh_port - 1), (ssh_port + 1, _LAST_PORT)) if first <= last]
    all_but_ssh = [
        {"IPProtocol": "tcp", "ports": ports},
        *({"IPProtocol": name} for name in ("udp", "icmp", "esp", "ah", "sctp", "ipip")),
    ]
    common = {"network": network, "targetTags": tags}
    return [
        common | {"name": peers, "priority": 0, "sourceTags": tags, "allowed": [{"IPProtocol": "all"}]},
        common | {"name": others, "priority": DENIAL_PRIORITY, "sourceRanges": ["0.0.0.0/0"], "denied": all_but_ssh},
    ]


class GroupNetwork:
    def __init__(self, compute: Compute, network_compute: Compute) -> None:
        self._compute, self._network_compute = compute, network_compute

    def make_rules(self, token: str, network: str, ssh_port: int) -> None:
        def insert(rule: dict[str, Any]) -> None:
            with suppress(NameTakenError):
                self._network_compute.change("POST", "global/firewalls", rule)

        on_each(insert, _rules(token, network, ssh_port))

    def make_policy(self, region: str, name: str) -> None:
        """With no count and no greatest distance, Google places the VMs as close as it can, and more may be added."""
        body = {"name": name, "groupPlacementPolicy": {"collocation": "COLLOCATED"}}
        with suppress(NameTakenError):
            self._compute.change("POST", f"regions/{region}/resourcePolicies", body)

    def delete_policy(self, region: str, name: str) -> None:
        with suppress(NotFoundError):
            self._compute.change("DELETE", f"regions/{region}/resourcePolicies/{name}")

    def delete_policies(self, token: str) -> None:
        for page in list(pages(self._compute, _Policies, "aggregated/resourcePolicies")):
            if page.unreachables:
                raise CouldNotAskError(f"GCP could not list the placement policies of {', '.join(page.unreachables)}")
            for policy in (it for scope in page.items.values() for it in scope.resource_policies):
                if policy.name.startswith(f"{network_tag(token)}-"):
                    self.delete_policy(policy.region.rpartition("/")[2], policy.name)

    def delete_rules(self, names: list[str]) -> None:
        def delete(name: str) -> None:
            with suppress(NotFoundError):
                self._network_compute.change("DELETE", f"global/firewalls/{name}")

        on_each(delete, names)
