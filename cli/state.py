"""What a stack's resources say. Its outputs are never read: a failed update leaves them stale."""

import json
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ladder.errors import MachineError
from ladder.names import StackName, bare_stack, parse_stack
from ladder.records import Claim, LeaseRecord, Presence, Record, Terms

R = TypeVar("R", bound=Record)

_OURS = "pulumi-python:dynamic/gpuladder:"
STEP_TYPE = "command:remote:Command"


@dataclass(frozen=True)
class StackState:
    # As the backend lists it, which may be with an organization in front.
    stack: str
    lease: LeaseRecord | None = None
    claim: Claim | None = None
    presence: Presence | None = None
    terms: Terms | None = None
    # The URNs of the bootstrap steps that have passed on this boot.
    steps: dict[str, str] = field(default_factory=dict)
    # These two are empty unless the state was read with its secrets.
    private_key: str = field(default="", repr=False)
    guard: str = field(default="", repr=False)

    @property
    def name(self) -> StackName:
        return parse_stack(bare_stack(self.stack))

    @property
    def ready(self) -> bool:
        return "preflight" in self.steps

    @property
    def expires(self) -> int | None:
        if self.terms:
            return self.terms.expires
        return self.claim.marker.expires if self.claim else self.lease.expires if self.lease else None

    def claimed(self) -> Claim:
        if self.claim is None:
            raise MachineError(f"{self.stack} has no machine. Run `gpuladder provision --issue {self.name.short}`.")
        return self.claim


def parse_state(stack: str, deployment: dict[str, Any] | None) -> StackState:
    resources = [item for item in (deployment or {}).get("resources") or [] if not item.get("delete")]
    ours = {
        item["type"].removeprefix(_OURS): _revealed(item.get("outputs", {}))
        for item in resources
        if item["type"].startswith(_OURS)
    }

    def record(model: type[R], key: str, *kinds: str) -> R | None:
        found = next((ours[kind][key] for kind in kinds if key in ours.get(kind, {})), None)
        return model.model_validate(found) if found else None

    machines = ("Pod", "Vm", "Job")
    claim, running = record(Claim, "claim", "Placement", *machines), record(Claim, "claim", *machines)
    lease, presence = record(LeaseRecord, "record", "Lease"), record(Presence, "presence", *machines)
    terms = record(Terms, "terms", "Deadline")
    # After a re-claim that failed half way, some resources still speak of the machine before.
    if not claim or not running or running.marker != claim.marker or running.machine.id != claim.machine.id:
        presence = terms = None
    elif terms and terms.machine_id != claim.machine.id:
        terms = None
    return StackState(
        stack=stack,
        lease=lease,
        claim=claim.reached_as(lease.sites) if claim and lease else claim,
        presence=presence,
        terms=terms,
        steps={
            step_of(item["urn"]): item["urn"]
            for item in resources
            if item["type"] == STEP_TYPE and presence and item["inputs"].get("triggers") == [presence.boot]
        },
        private_key=ours.get("Lease", {}).get("privateKey") or "",
        guard=ours.get("Deadline" if terms else "Placement", {}).get("guard") or "",
    )


def step_of(urn: str) -> str:
    return urn.rpartition("-")[2]


def _revealed(outputs: dict[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, dict) and value.keys() & {"plaintext", "ciphertext"}:
            return json.loads(value.get("plaintext", "null"))
        return value

    return {key: plain(value) for key, value in outputs.items()}
