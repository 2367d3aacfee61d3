"""The ports and folders that a run's launchers use on a node."""

from pathlib import Path

from gpuladder.agent.assignment import Assignment, private_folder

# Each is added to `NodePart.first_port`, which is the agents' own.
SSH_PORT, MASTER_PORT, RAY_PORT, RAY_CLIENT_PORT, RAY_DASHBOARD_PORT = range(1, 6)


def ssh_folder(job: Assignment) -> Path:
    return private_folder(job.run_id) / "ssh"


def ssh_programs(job: Assignment) -> Path:
    """Apart from the keys, whose folder may be in memory that runs no programs."""
    return Path.home() / ".gpuladder" / "ssh-programs" / job.run_id
