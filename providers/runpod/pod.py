"""The Pod resource."""

from pulumi.dynamic import CreateResult, Resource

from providers.machine import MachineProvider
from providers.placement import place
from providers.resource import Props, plain_errors


class PodProvider(MachineProvider):
    """Stack states refer to this class by name."""

    @plain_errors
    def create(self, props: Props) -> CreateResult:
        """Given no claimed pod, it rents one."""
        return super().create(props if "claim" in props else props | {"claim": place(props).dump()})


class Pod(Resource, module="gpuladder", name="Pod"):
    pass
