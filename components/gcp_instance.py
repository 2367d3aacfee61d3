"""GcpInstance: a VM on GCP with firewall rules for it alone, with or without the ladder."""

import pulumi

from components.machine import MachineArgs, MachineComponent
from gpuladder.core.records import Claim
from gpuladder.lanes.gcp.group_network import DENIAL_PRIORITY
from gpuladder.lanes.gcp.instances import network_path, network_tag
from gpuladder.lanes.gcp.networks import Network, network_of, outside
from providers.gce.vm import Vm, VmProvider
from providers.resource import Props


class GcpInstance(MachineComponent):
    """pulumi_gcp.compute is imported only here, since it costs three times the import of pulumi itself."""

    lane = "gcp"
    resource = Vm
    provider = VmProvider

    def before(self, name: str, args: MachineArgs) -> list[pulumi.Resource]:
        from pulumi_gcp import compute

        claim = self.given_claim
        network = claim.apply(_network)
        ssh = [{"protocol": "tcp", "ports": [claim.apply(lambda known: str(known.ssh_port))]}]
        sources = args.settings.ssh_source_ranges
        rules: dict[str, Props] = {"ssh": {"allows": ssh, "source_ranges": list(sources)}}
        if strangers := outside(sources):
            # The default network lets the whole world reach SSH, by a rule of its own. A denial at 0 beats any.
            # A group's comes just after the rule that opens its members to each other.
            priority = claim.apply(lambda known: DENIAL_PRIORITY if known.machine.members else 0)
            rules["no-ssh"] = {"denies": ssh, "source_ranges": strangers, "priority": priority}
        # Named by Pulumi, with a random tail: a rule that a crash left unsaved then blocks no later one.
        return [
            compute.Firewall(
                f"epm-{self.label}-{purpose}",
                project=network.apply(lambda known: known.project),
                network=network.apply(lambda known: network_path(known.project, known.name)),
                target_tags=[claim.apply(lambda known: network_tag(known.marker.token))],
                opts=pulumi.ResourceOptions(parent=self),
                **rule,
            )
            for purpose, rule in rules.items()
        ]

    def after(self, name: str, args: MachineArgs) -> Props:
        """The VM is read and not imported. Otherwise `destroy` would fail whenever it had expired or been preempted."""
        from pulumi_gcp import compute

        # The startup script holds the guard, which may be a secret.
        secret = ["metadata", "metadataStartupScript"]
        options = pulumi.ResourceOptions(parent=self, depends_on=[self.machine], additional_secret_outputs=secret)
        self.instance = compute.Instance.get(f"{name}-instance", self.given_claim.apply(_path), opts=options)
        return {"selfLink": self.instance.self_link}


def _network(claim: Claim) -> Network:
    return network_of(claim.site.access["project"], claim.shape["gcpNetwork"], claim.shape.get("gcpSubnetwork"))


def _path(claim: Claim) -> str:
    """Of a group, its head's."""
    vm = claim.nodes[0].machine
    return f"projects/{claim.site.access['project']}/zones/{vm.zone}/instances/{vm.name}"
