"""The variables by which a command, and the launcher in it, find the other nodes."""

import shlex

from gpuladder.agent.assignment import Assignment, NodePart, private_folder
from gpuladder.agent.folder import RunFolder, replace_file
from gpuladder.agent.nodes.launch_places import MASTER_PORT, free_ports, ssh_programs
from gpuladder.agent.nodes.network import private_interface

_LOOPBACK = "127.0.0.1"


def variables_of(job: Assignment, folder: RunFolder) -> dict[str, str]:
    """These win over the .env and the image, which cannot know the nodes. Writes the hostfile."""
    node = job.node
    ips, rank = (node.ips, node.rank) if node else ([_LOOPBACK], 0)
    variables = {
        "GPULADDER_NODES": str(len(ips)),
        "GPULADDER_NODE_RANK": str(rank),
        "GPULADDER_NODE_IPS": "\n".join(ips),
        "GPULADDER_GPUS_PER_NODE": str(job.gpus),
    }
    if not node:
        return variables
    hostfile = private_folder(job.run_id) / "hostfile"
    replace_file(hostfile, "".join(f"{ip} slots={_processes(job)}\n" for ip in ips).encode())
    # Lightning reads NODE_RANK when it starts its own processes.
    rendezvous = {"MASTER_ADDR": ips[0], "MASTER_PORT": str(node.first_port + MASTER_PORT), "NODE_RANK": str(rank)}
    rendezvous = {name: job.env.get(name, value) for name, value in rendezvous.items()}
    return variables | rendezvous | {"GPULADDER_HOSTFILE": str(hostfile)}


def defaults_script(job: Assignment, folder: RunFolder) -> str:
    """Shell lines for just before the command. They set only what the job, its .env and its image have left unset."""
    if job.node:
        return _for_a_node(job, job.node)
    # Merely by being set, these make some programs wait for peers and others share a port. So they are only for a
    # command that names them.
    if any(f"{opening}MASTER_" in job.command for opening in ("$", "${")):
        return _default("MASTER_ADDR", _LOOPBACK) + _default("MASTER_PORT", str(free_ports(1)[0]))
    return ""


def _for_a_node(job: Assignment, node: NodePart) -> str:
    # torchrun takes each option that it is not given from PET_*. Its default rendezvous is the static one.
    words = {
        "PET_NNODES": str(len(node.ips)),
        "PET_NODE_RANK": str(node.rank),
        "PET_NPROC_PER_NODE": str(_processes(job)),
        "PET_MASTER_ADDR": '"$MASTER_ADDR"',
        "PET_MASTER_PORT": '"$MASTER_PORT"',
        # Otherwise it publishes the host's name, which other nodes may not resolve.
        "PET_LOCAL_ADDR": shlex.quote(node.ips[node.rank]),
        "PDSH_RCMD_TYPE": "ssh",
    }
    if interface := private_interface(node.ips, node.rank):
        # Without the `=`, NCCL would take ens1 for a prefix of ens10.
        words["NCCL_SOCKET_IFNAME"] = shlex.quote(f"={interface}")
        words["GLOO_SOCKET_IFNAME"] = shlex.quote(interface)
    return (
        "".join(_default(name, word) for name, word in words.items())
        + f'export PATH={shlex.quote(str(ssh_programs(job)))}:"$PATH"\n'
    )


def _default(name: str, shell_word: str) -> str:
    return f"[[ ${{{name}+set}} ]] || export {name}={shell_word}\n"


def _processes(job: Assignment) -> int:
    return max(1, job.gpus)
