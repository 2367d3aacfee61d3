"""The table of the lanes' components."""

from components.gcp_instance import GcpInstance
from components.machine import MachineComponent
from components.runpod_pod import RunPodPod
from components.slurm_job import SlurmJob
from gpuladder.core.records import LaneName

COMPONENTS: dict[LaneName, type[MachineComponent]] = {
    "gcp": GcpInstance,
    "slurm": SlurmJob,
    "runpod": RunPodPod,
}
