"""The stack's outputs."""

import operator
import shlex
from typing import Any

import pulumi

from components.machine import MachineComponent
from gpuladder.core.expiry import rfc3339
from gpuladder.core.names import parse_stack
from gpuladder.core.records import Address, Claim, Presence
from gpuladder.engine.program import refusing
from gpuladder.local import ssh_config

Outputs = dict[str, Any]

NAMES = (
    *(
        "name",
        "lane",
        "rung",
        "machineId",
        "gpuType",
        "gpuCount",
        "costPerHour",
        "host",
        "port",
        "user",
        "ssh",
    ),
    *("commit", "expiresAt", "ready", "selection"),
)


def outputs_of(
    machine: MachineComponent, claim: Claim, presence: Presence, commit: pulumi.Output[str] | None
) -> Outputs:
    """`commit` is the bootstrap's last word, so `ready` can only be true behind the last step."""
    address = presence.address
    return {
        "name": parse_stack(claim.marker.stack).machine,
        "lane": claim.site.lane,
        "rung": claim.rung.name,
        "machineId": claim.machine.id,
        "gpuType": claim.rung.gpu_type,
        "gpuCount": claim.rung.gpu_count,
        "costPerHour": claim.cost_per_hour,
        "host": address.host if address else "",
        "port": address.port if address else 0,
        "user": claim.user,
        "ssh": machine.private_key.apply(lambda key: _ssh(claim, address, key)),
        "commit": "" if commit is None else commit,
        "expiresAt": machine.terms.apply(lambda terms: rfc3339(terms.expires)),
        "ready": pulumi.Output.all(commit, machine.terms).apply(lambda _: commit is not None),
        "selection": claim.selection.model_dump(mode="json", by_alias=True),
    }


def export(outputs: pulumi.Output[Outputs]) -> None:
    for name in NAMES:
        pulumi.export(name, pulumi.Output.unsecret(outputs.apply(operator.itemgetter(name))))


@refusing
def _ssh(claim: Claim, address: Address | None, private_key: str) -> str:
    """Written on every run, from the state, so that any clone can log in, and also when a step then fails."""
    if not pulumi.runtime.is_dry_run():
        if address:
            ssh_config.remember(claim, address, private_key)
        else:
            ssh_config.forget(claim.marker.token)
    return shlex.join(ssh_config.ssh_command(claim)) if address else ""
