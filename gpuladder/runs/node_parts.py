"""What each node of a group is told of the others."""

import hashlib
import hmac

from gpuladder.agent.assignment import PORTS_OF_A_RUN, NodePart
from gpuladder.core.errors import MachineError
from gpuladder.core.records import Claim, Presence
from gpuladder.local.keys import new_key

# Below the ports that Linux hands out by itself.
_PORTS = range(20000, 32700, PORTS_OF_A_RUN)


def node_parts(run_id: str, attempt: int, claim: Claim, presence: Presence, private_key: str) -> list[NodePart]:
    """By rank. They follow from the stack's key, so a start that is taken up again gives the other nodes the same."""

    def derived(purpose: str) -> bytes:
        return hmac.digest(private_key.strip().encode(), f"{purpose} {run_id}".encode(), hashlib.sha256)

    nodes = [it.machine for it in presence.nodes]
    if unknown := next((it for it in nodes if not it.private_ip), None):
        raise MachineError(f"{unknown.label} has no private address")
    ips, users = [it.private_ip or "" for it in nodes], [claim.of_member(it).user for it in nodes]
    # Nodes on borrowed computers share their ports with colleagues' runs.
    first_port = _PORTS[(int.from_bytes(derived("port")) + attempt) % len(_PORTS)]
    secret, key = derived("secret").hex(), new_key(derived("ssh"))
    return [NodePart(rank, ips, users, first_port, secret, *key) for rank in range(len(nodes))]
