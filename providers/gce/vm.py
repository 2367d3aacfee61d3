"""The Vm resource."""

from pulumi.dynamic import Resource

from providers.machine import MachineProvider


class VmProvider(MachineProvider):
    """Stack states refer to this class by name."""


class Vm(Resource, module="gpuladder", name="Vm"):
    pass
