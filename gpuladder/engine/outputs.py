"""Builds and exports the stack's outputs, which MachineInfo describes."""

import operator
import shlex
from typing import Any, Protocol

import pulumi

from gpuladder.core.expiry import rfc3339
from gpuladder.core.machine_info import MachineInfo
from gpuladder.core.records import Address, Claim, Presence, Terms
from gpuladder.engine.program import fails_without_traceback
from gpuladder.local import ssh_config
from gpuladder.remote.own_ssh import configured

Outputs = dict[str, Any]

NAMES = tuple(field.alias or name for name, field in MachineInfo.model_fields.items())


class _Machine(Protocol):
    private_key: pulumi.Output[str]
    terms: pulumi.Output[Terms]


def outputs_of(machine: _Machine, claim: Claim, presence: Presence, commit: pulumi.Output[str] | None) -> Outputs:
    """`commit` is known only once the last bootstrap step has passed, so `ready` cannot be true before that. It is None
    where there is no bootstrap."""
    address = presence.address
    host, port = _host_and_port(address) if address else ("", 0)
    return {
        "name": claim.name,
        "lane": claim.site.lane,
        "rung": claim.rung.name,
        "machineId": claim.machine.id,
        "gpuType": claim.rung.gpu_type,
        "gpuCount": claim.rung.gpu_count,
        "nodes": claim.machine.node_count,
        "interconnect": claim.machine.interconnect or "",
        "costPerHour": claim.cost_per_hour,
        "host": host,
        "port": port,
        "user": claim.user,
        "ssh": machine.private_key.apply(lambda key: _ssh(claim, presence, key)),
        "commit": "" if commit is None else commit,
        "expiresAt": machine.terms.apply(lambda terms: rfc3339(terms.expires)),
        "ready": pulumi.Output.all(commit, machine.terms).apply(lambda _: commit is not None),
        "selection": claim.selection.model_dump(mode="json", by_alias=True),
    }


@fails_without_traceback
def _host_and_port(address: Address) -> tuple[str, int]:
    if not address.own_ssh:
        return address.host, address.port
    options = configured(address)
    return options["hostname"], int(options["port"])


def export(outputs: pulumi.Output[Outputs], *, with_run: bool = False) -> None:
    for name in (*NAMES, *["runId"] * with_run):
        pulumi.export(name, pulumi.Output.unsecret(outputs.apply(operator.itemgetter(name))))


def export_as_they_are(outputs: Outputs) -> None:
    for name, value in outputs.items():
        pulumi.export(name, value)


@fails_without_traceback
def _ssh(claim: Claim, presence: Presence, private_key: str) -> str:
    """Writes the machine's SSH config, and returns the command that uses it. This happens on every run, so that any
    clone can log in, even after a step fails."""
    address = presence.address
    if not pulumi.runtime.is_dry_run():
        if address:
            ssh_config.remember(claim, address, private_key)
            for node in presence.members or ():
                if node.address:
                    ssh_config.remember(claim.of_member(node.machine), node.address, private_key)
        else:
            ssh_config.forget(claim.marker.token)
    return shlex.join(ssh_config.ssh_command(claim)) if address else ""
