"""The Job resource."""

from pulumi.dynamic import Resource

from providers.machine import MachineProvider


class JobProvider(MachineProvider):
    likely_cause = "The cluster must allow `srun --jobid N --overlap` from its login node."


class Job(Resource, module="gpuladder", name="Job"):
    pass
