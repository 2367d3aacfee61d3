"""The ports and folders that a run's launchers use on a node."""

import socket
from pathlib import Path

from gpuladder.agent.assignment import Assignment, private_folder

# Each is added to `NodePart.first_port`, which is the agents' own.
SSH_PORT, MASTER_PORT, RAY_PORT, RAY_CLIENT_PORT, RAY_DASHBOARD_PORT = range(1, 6)


def free_ports(count: int) -> list[int]:
    """For a run on one machine, which is given no range of ports."""
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


def ssh_folder(job: Assignment) -> Path:
    return private_folder(job.run_id) / "ssh"


def ssh_programs(job: Assignment) -> Path:
    """Apart from the keys, whose folder may be in memory that runs no programs."""
    return Path.home() / ".gpuladder" / "ssh-programs" / job.run_id
