"""`cluster: ray`: Ray runs on every node, and the command on the head alone."""

import hashlib
import os
import secrets
import shutil
from pathlib import Path

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.nodes.cpus import usable_cpus
from gpuladder.agent.nodes.launch_places import RAY_CLIENT_PORT, RAY_DASHBOARD_PORT, RAY_PORT, free_ports
from gpuladder.agent.nodes.network import is_loopback
from gpuladder.agent.scripts import script

JOIN_SECONDS = 300


def command_of(job: Assignment) -> str:
    """The shell text that this node runs for the job. With Ray it holds a secret, so it must not become an argument."""
    if job.cluster != "ray":
        return job.command
    node = job.node
    ips, rank = (node.ips, node.rank) if node else (["127.0.0.1"], 0)
    offsets = (RAY_PORT, RAY_CLIENT_PORT, RAY_DASHBOARD_PORT)
    port, client_port, dashboard_port = [node.first_port + it for it in offsets] if node else free_ports(len(offsets))
    values = {
        "command": job.command,
        "nodes": len(ips),
        "rank": rank,
        "ip": ips[rank],
        "head": ips[0],
        "on_loopback": "yes" * is_loopback(ips[rank]),
        "port": port,
        "client_port": client_port,
        "dashboard_port": dashboard_port,
        "gpus": job.gpus,
        # Ray itself would see a container's quota, but not what a scheduler has allotted.
        "cpus": usable_cpus(),
        "folder": _folder(job),
        "token": _digest("ray token", node.secret) if node else secrets.token_hex(32),
        "seconds": JOIN_SECONDS,
    }
    # The command runs in the same shell, and may use any plain name.
    return os.fsdecode(script("ray", {f"gpuladder_{name}": value for name, value in values.items()}))


def clean_up(job: Assignment) -> None:
    """Once the command's processes have ended. Ray leaves its logs and what it has spilled."""
    if job.cluster == "ray":
        shutil.rmtree(_folder(job), ignore_errors=True)


def _folder(job: Assignment) -> Path:
    """Short, since Ray's sockets are in it. The same on every node, since an older Ray takes the head's for all."""
    return Path("/tmp", "ray-" + _digest("ray folder", job.node.secret if job.node else job.run_id)[:12])


def _digest(purpose: str, secret: str) -> str:
    return hashlib.sha256(f"{purpose} {secret}".encode()).hexdigest()
