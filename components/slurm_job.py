"""SlurmJob: a job on a SLURM cluster, with or without the ladder."""

from components.machine import MachineComponent
from providers.slurm.job import Job, JobProvider


class SlurmJob(MachineComponent):
    lane = "slurm"
    resource = Job
    provider = JobProvider
