"""The Job resource."""

from pulumi.dynamic import Resource

from providers.machine import MachineProvider


class JobProvider(MachineProvider):
    """Stack states refer to this class by name."""


class Job(Resource, module="gpuladder", name="Job"):
    pass
