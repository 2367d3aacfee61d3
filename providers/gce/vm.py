"""The Vm resource."""

from pulumi.dynamic import Resource

from providers.machine import MachineProvider


class VmProvider(MachineProvider):
    likely_cause = (
        "The likely cause is the firewall (`sshSourceRanges` must cover this computer) or an organization policy "
        "that enforces OS Login."
    )


class Vm(Resource, module="gpuladder", name="Vm"):
    pass
