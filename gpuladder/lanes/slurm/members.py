"""A job of several nodes, shown as one machine for each node."""

import re
from collections.abc import Sequence

from gpuladder.core.records import Machine, node_name
from gpuladder.lanes.slurm.login_node import LoginNode

INTERCONNECT = "the cluster's own network"


def job_id(machine: Machine) -> str:
    """A member's id is JOB.RANK."""
    return machine.id.partition(".")[0]


def home_of(workspace: str, machine: Machine) -> str:
    return f"{workspace}/.home-{job_id(machine)}"


def node_count(job: Machine) -> int:
    """0 for a job that is no group."""
    return (job.marker and job.marker.nodes) or 0


def member_of(job: Machine, rank: int, private_ip: str | None) -> Machine:
    own = {"id": f"{job.id}.{rank}", "name": node_name(job.name, rank), "rank": rank, "private_ip": private_ip}
    return job.model_copy(update=own | {"interconnect": INTERCONNECT})


def members_of(job: Machine, addresses: Sequence[str] = ()) -> list[Machine]:
    return [member_of(job, rank, addresses[rank] if addresses else None) for rank in range(node_count(job))]


class NodeAddresses:
    """Reads the addresses that member.sh leaves in the scratch folder. They never change, so they are read once."""

    def __init__(self, node: LoginNode) -> None:
        self._node = node
        self._known: dict[tuple[str, str | None], list[str]] = {}

    def of(self, job: Machine) -> list[str]:
        """By rank. It is empty until every node is ready."""
        key, ranks, folder = (job.id, job.token), range(node_count(job)), (job.options or {}).get("folder")
        if key not in self._known and folder and job.status == "running":
            files = (f"{home_of(node_name(folder, rank), job)}/.gpuladder/next-node" for rank in ranks)
            output = self._node.run_shared("cat", *files).output
            found = dict(re.findall(r"(?m)^gpuladder-node (\d+) ([\d.]+) end$", output))
            if all(str(rank) in found for rank in ranks):
                self._known[key] = [found[str(rank)] for rank in ranks]
        return self._known.get(key, [])
