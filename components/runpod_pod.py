"""A pod on RunPod, with or without the ladder."""

import os

import pulumi

from components.machine import MachineArgs, MachineComponent
from gpuladder.core.order import request_for
from providers.lease import Lease
from providers.placement import ordering
from providers.resource import Props
from providers.runpod.pod import Pod, PodProvider


class RunPodPod(MachineComponent):
    resource = Pod
    provider = PodProvider

    def origin(self, name: str, args: MachineArgs) -> Props:
        """Given no claimed pod it rents one, under a lease of its own so that a crash still leaks nothing."""
        if args.claim:
            return super().origin(name, args)
        request = request_for(pulumi.get_stack(), args.settings.model_copy(update={"lanes": ("runpod",)}), os.environ)
        return ordering(request, Lease(f"{name}-lease", request, opts=pulumi.ResourceOptions(parent=self)))
