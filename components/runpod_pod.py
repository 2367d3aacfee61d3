"""RunPodPod: a pod on RunPod, with or without the ladder."""

from weakref import WeakSet

import pulumi

from components.machine import MachineArgs, MachineComponent
from gpuladder.core.names import is_issue_stack
from providers.placement import ordering
from providers.resource import Props
from providers.runpod.pod import Pod, PodProvider

# The runs in which a pod has taken its stack's plain name.
_PLAIN_NAME_TAKEN: WeakSet[pulumi.Resource] = WeakSet()


class RunPodPod(MachineComponent):
    lane = "runpod"
    resource = Pod
    provider = PodProvider

    def origin(self, name: str, args: MachineArgs) -> Props:
        """Given no claim, the Pod resource does the walk itself, and there is no Placement."""
        if args.claim:
            return super().origin(name, args)
        return ordering(*self.own_lease(name, args, plain_name=_takes_the_plain_name()))


def _takes_the_plain_name() -> bool:
    """The first pod in a stack called issue-N is called epm-issue-N, as the ladder's machine would be."""
    run = pulumi.runtime.get_root_resource()
    if run is None or run in _PLAIN_NAME_TAKEN or not is_issue_stack(pulumi.get_stack()):
        return False
    _PLAIN_NAME_TAKEN.add(run)
    return True
