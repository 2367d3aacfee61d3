"""A VM on GCP: a firewall rule for it alone, the resource that runs it, and its live attributes."""

import pulumi

from components.machine import MachineArgs, MachineComponent
from ladder.records import Claim
from providers.gce.instances import network_path, network_tag
from providers.gce.vm import Vm, VmProvider
from providers.resource import Props


class GcpInstance(MachineComponent):
    """pulumi_gcp.compute is imported only here, since it costs three times the import of pulumi itself."""

    resource = Vm
    provider = VmProvider

    def before(self, name: str, args: MachineArgs) -> list[pulumi.Resource]:
        from pulumi_gcp import compute

        claim = _claim(args)
        project = claim.site.access["project"]
        # Named by Pulumi, with a random tail: a rule that a crash left unsaved then blocks no later one.
        firewall = compute.Firewall(
            f"epm-{name}-ssh",
            project=project,
            network=network_path(project, claim.shape["gcpNetwork"]),
            allows=[{"protocol": "tcp", "ports": [str(claim.ssh_port)]}],
            source_ranges=list(args.settings.ssh_source_ranges),
            target_tags=[network_tag(claim.marker.token)],
            opts=pulumi.ResourceOptions(parent=self),
        )
        return [firewall]

    def after(self, name: str, args: MachineArgs) -> Props:
        """Read and not imported, or `destroy` would fail whenever the VM had expired or been preempted."""
        from pulumi_gcp import compute

        claim = _claim(args)
        path = f"projects/{claim.site.access['project']}/zones/{claim.machine.zone}/instances/{claim.machine.name}"
        options = pulumi.ResourceOptions(parent=self, depends_on=[self.machine])
        self.instance = compute.Instance.get(f"{name}-instance", path, opts=options)
        return {"selfLink": self.instance.self_link}


def _claim(args: MachineArgs) -> Claim:
    assert args.claim is not None
    return args.claim
