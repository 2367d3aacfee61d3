"""A job on a SLURM cluster."""

from components.machine import MachineComponent
from providers.slurm.job import Job, JobProvider


class SlurmJob(MachineComponent):
    resource = Job
    provider = JobProvider
