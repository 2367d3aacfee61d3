"""Where an instance is attached: its subnet, and the security group that each lease has in a region."""

from collections.abc import Collection
from typing import Any

from gpuladder.core.caller import poll
from gpuladder.core.errors import CouldNotAskError, SettingsError
from gpuladder.lanes.aws.account import Account, Reply, filters
from gpuladder.lanes.aws.instances import TOKEN_TAG, tag_specifications
from gpuladder.lanes.aws.placement_groups import PlacementGroups
from gpuladder.lanes.aws.refusals import RefusedError, no_default_vpc

# For how long a new group may be unknown to other calls.
GROUP_LAG_SECONDS = 30
# Ends the name of the security group of several nodes.
_FOR_NODES = "-nodes"


class Subnet(Reply):
    subnet_id: str
    vpc_id: str
    availability_zone: str


class _Rule(Reply):
    ip_protocol: str
    from_port: int = 0
    to_port: int = 0
    ip_ranges: tuple[dict[str, str], ...] = ()
    ipv6_ranges: tuple[dict[str, str], ...] = ()
    user_id_group_pairs: tuple[dict[str, str], ...] = ()


class SecurityGroup(Reply):
    group_id: str
    group_name: str = ""
    ip_permissions: tuple[_Rule, ...] = ()

    @property
    def is_for_nodes(self) -> bool:
        return self.group_name.endswith(_FOR_NODES)

    @property
    def admits_itself(self) -> bool:
        pairs = (pair for rule in self.ip_permissions if rule.ip_protocol == "-1" for pair in rule.user_id_group_pairs)
        return any(pair.get("GroupId") == self.group_id for pair in pairs)

    def ranges_on(self, port: int) -> set[str]:
        rules = [it for it in self.ip_permissions if (it.ip_protocol, it.from_port, it.to_port) == ("tcp", port, port)]
        listed = (it for rule in rules for it in (*rule.ip_ranges, *rule.ipv6_ranges))
        return {it.get("CidrIp") or it["CidrIpv6"] for it in listed}


class Network:
    def __init__(self, account: Account, region: str) -> None:
        self._account, self._region = account, region

    def subnets(self, ids: Collection[str] | None) -> list[Subnet]:
        """Those of `awsSubnets` that are in this region, or else the default VPC's. Raises if there is none."""
        wanted = filters({"subnet-id": list(ids)} if ids else {"default-for-az": "true"})
        listed = self._account.listed(self._region, "DescribeSubnets", "Subnets", Filters=wanted)
        subnets = [self._account.parse(Subnet, it) for it in listed]
        if not (subnets or ids):
            raise no_default_vpc(self._region)
        if (count := len({subnet.vpc_id for subnet in subnets})) != 1:
            raise SettingsError(
                f"`awsSubnets` names subnets of {count or 'no'} VPCs in {self._region}. Name those of one, or drop the "
                "region from `awsRegions`."
            )
        return subnets

    def make_group(self, token: str, stack: str, vpc: str | None, *, for_nodes: bool) -> SecurityGroup:
        """The lease's group in that VPC or the default one. A new one admits nobody."""
        name = f"gpuladder-{token}" + (f"-{vpc}" if vpc else "") + _FOR_NODES * for_nodes
        try:
            reply = self._account.call(
                self._region,
                "CreateSecurityGroup",
                GroupName=name,
                Description="SSH to a gpuladder instance",
                TagSpecifications=tag_specifications({TOKEN_TAG: token, "Name": stack}, "security-group"),
                **({"VpcId": vpc} if vpc else {}),
            )
            return self._account.parse(SecurityGroup, reply | {"GroupName": name})
        except RefusedError as error:
            if error.code != "InvalidGroup.Duplicate":
                raise
        return self._await_groups({f"tag:{TOKEN_TAG}": token, "group-name": name})[0]

    def groups_of(self, token: str) -> list[SecurityGroup]:
        return self._groups({f"tag:{TOKEN_TAG}": token})

    def admit(self, token: str, port: int, ranges: Collection[str], *, is_new: bool) -> None:
        """Makes these the only ranges on the port. A rule that somebody has added for another port stays.

        The nodes of a group are also opened to each other."""
        wanted: dict[str, str | list[str]] = {f"tag:{TOKEN_TAG}": token}
        for group in self._await_groups(wanted) if is_new else self._groups(wanted):
            present = group.ranges_on(port)
            self._change_rules("AuthorizeSecurityGroupIngress", group, port, set(ranges) - present)
            self._change_rules("RevokeSecurityGroupIngress", group, port, present - set(ranges))
            if group.is_for_nodes and not group.admits_itself:
                rule = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group.group_id}]}
                self._change_rule("AuthorizeSecurityGroupIngress", group, rule)

    def delete_group(self, token: str, group: SecurityGroup) -> bool:
        """False while something still uses it. It is made before the lease's placement groups and deleted after them,
        so that a lease of one machine need not look for any."""
        if group.is_for_nodes and not PlacementGroups(self._account, self._region).delete_all(token):
            return False
        try:
            self._account.call(self._region, "DeleteSecurityGroup", GroupId=group.group_id)
        except RefusedError as error:
            if error.code not in ("DependencyViolation", "InvalidGroup.NotFound"):
                raise
            return error.code != "DependencyViolation"
        return True

    def _groups(self, wanted: dict[str, str | list[str]]) -> list[SecurityGroup]:
        listed = self._account.listed(self._region, "DescribeSecurityGroups", "SecurityGroups", Filters=filters(wanted))
        return [self._account.parse(SecurityGroup, it) for it in listed]

    def _await_groups(self, wanted: dict[str, str | list[str]]) -> list[SecurityGroup]:
        for _ in poll(self._account.caller, "a new security group to be listed", GROUP_LAG_SECONDS):
            if groups := self._groups(wanted):
                return groups
        raise CouldNotAskError(f"AWS does not list this stack's security group in {self._region}")

    def _change_rules(self, action: str, group: SecurityGroup, port: int, ranges: set[str]) -> None:
        """One call for each, since a rule that is there already would fail the others with it."""
        for text in sorted(ranges):
            source = {"Ipv6Ranges": [{"CidrIpv6": text}]} if ":" in text else {"IpRanges": [{"CidrIp": text}]}
            self._change_rule(action, group, {"IpProtocol": "tcp", "FromPort": port, "ToPort": port, **source})

    def _change_rule(self, action: str, group: SecurityGroup, rule: dict[str, Any]) -> None:
        try:
            self._account.call(self._region, action, GroupId=group.group_id, IpPermissions=[rule])
        except RefusedError as error:
            if error.code not in ("InvalidPermission.Duplicate", "InvalidPermission.NotFound"):
                raise
