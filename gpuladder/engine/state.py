"""What a stack's resources say."""

import base64
import json
import re
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from gpuladder.core.errors import MachineError, SettingsError
from gpuladder.core.names import StackName, bare_stack, parse_stack
from gpuladder.core.overrides import Overrides
from gpuladder.core.records import Claim, LeaseRecord, Machine, Presence, Record, Terms
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import AttemptRecord, from_document
from gpuladder.core.saved_state import SavedState, StateFingerprint, deadline_stamp

R = TypeVar("R", bound=Record)

_OURS = "pulumi-python:dynamic/gpuladder:"
STEP_TYPE = "command:remote:Command"
STEP_TYPES = (STEP_TYPE, "command:local:Command", f"{_OURS}Step")
# Pulumi encrypts a secret's JSON with AES-GCM, which adds 16 bytes.
_ENCRYPTED_EMPTY_BYTES = len('""') + 16


@dataclass(frozen=True)
class PassedStep:
    urn: str
    # The boot on which it passed.
    boot: str
    stdin: str = field(repr=False)


@dataclass(frozen=True)
class StackState(SavedState):
    presence: Presence | None = None
    # The bootstrap steps that have passed on the claimed machine, on any boot.
    passed: dict[str, PassedStep] = field(default_factory=dict)
    # For a group, where the above are its head's: the same for each member, by its id.
    passed_by_member: dict[str, dict[str, PassedStep]] = field(default_factory=dict)
    # The computer that last ran `up`, as the journal names it.
    computer: str = ""
    # These four, and a step's input, are empty unless the state was read with its secrets.
    private_key: str = field(default="", repr=False)
    guard: str = field(default="", repr=False)
    run_secrets: str = field(default="", repr=False)
    notify: str = field(default="", repr=False)
    # A failed update leaves these stale, so nothing else here is read from them.
    last_outputs: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> StackName:
        stack, claim = bare_stack(self.stack), self.claim or (self.run and self.run.claim)
        return parse_stack(stack, claim.name_of_the_whole.removesuffix(stack)) if claim else parse_stack(stack)

    @property
    def overrides(self) -> Overrides:
        """What a job has asked of the machine that the stack has now. It takes the state's secrets."""
        run, claim = self.run, self.claim
        is_its_machine = run and (
            not run.finished or (run.claim and claim and run.claim.machine.id == claim.machine.id)
        )
        return Overrides.model_validate(
            json.loads(self.run_secrets or "{}").get("overrides", {}) if is_its_machine else {}
        )

    @property
    def steps(self) -> dict[str, str]:
        """The URNs of the steps that have passed on the boot that was last seen, and in a group on every node."""
        if self.presence and self.presence.members:
            first, *others = (self.of_member(it.machine).steps for it in self.presence.members)
            is_whole = self.presence.is_reached
            return {name: urn for name, urn in first.items() if is_whole and all(name in it for it in others)}
        return {
            name: step.urn for name, step in self.passed.items() if self.presence and step.boot == self.presence.boot
        }

    def urns_of(self, *steps: str) -> list[str]:
        """Of those steps, or of all, on every node on which they have passed."""
        nodes = [self.of_member(it.machine) for it in self.presence.nodes] if self.presence else []
        return [urn for node in nodes for step, urn in node.steps.items() if step in steps or not steps]

    @property
    def ready(self) -> bool:
        return "preflight" in self.steps

    def of_node(self, rank: int) -> "StackState":
        """As if that node were the stack's machine."""
        machine = self.claimed().machine
        if (member := machine.node(rank)) is None:
            has = f"nodes 0 to {machine.node_count - 1}" if machine.members else "only node 0"
            raise MachineError(f"{self.claimed().name} has {has}, and no node {rank}.")
        return self.of_member(member)

    def of_member(self, member: Machine) -> "StackState":
        if not (self.claim and self.claim.machine.members):
            return self
        return replace(
            self,
            claim=self.claim.of_member(member),
            presence=self.presence and self.presence.of_member(member),
            passed=self.passed_by_member.get(member.id, {}),
            terms=self.terms and self.terms.model_copy(update={"machine_id": member.id}),
            logged_in_to=member.id if self.had_login else "",
        )

    def claimed(self) -> Claim:
        if self.claim is None:
            raise MachineError(f"{self.stack} has no machine. Run `gpuladder provision {self.name.short}`.")
        return self.claim


def parse_state(stack: str, deployment: dict[str, Any] | None) -> StackState:
    resources = [item for item in (deployment or {}).get("resources") or [] if not item.get("delete")]
    by_kind = {item["type"].removeprefix(_OURS): item for item in resources if item["type"].startswith(_OURS)}
    ours = {kind: item.get("outputs", {}) for kind, item in by_kind.items()}
    history = by_kind.get("Lease", {}).get("inputs", {})

    def record(model: type[R], key: str, *kinds: str) -> R | None:
        found = next((ours[kind][key] for kind in kinds if key in ours.get(kind, {})), None)
        return model.model_validate(_revealed(found)) if _revealed(found) else None

    if sum(item["type"] == f"{_OURS}Lease" for item in resources) > 1:
        raise SettingsError(
            f"{stack} has several machines, and `gpuladder` manages stacks that have one. Use `pulumi` on it."
        )
    # The resource that runs the machine. Each lane may have a type of its own.
    machines = [kind for kind, outputs in ours.items() if "presence" in outputs and kind != "Deadline"]
    claim, running = record(Claim, "claim", "Placement", *machines), record(Claim, "claim", *machines)
    lease, presence = record(LeaseRecord, "record", "Lease"), record(Presence, "presence", *machines)
    terms = record(Terms, "terms", "Deadline")
    stamp = deadline_stamp(terms, int(ours["Deadline"].get("serial", 0))) if terms else ""
    # After a re-claim that failed half way, some resources still describe the previous machine.
    if not claim or not running or running.marker != claim.marker or running.machine.id != claim.machine.id:
        presence = terms = None
    elif terms and terms.machine_id != claim.machine.id:
        terms = None
    guard = ours["Deadline"].get("guard") if terms else history.get("lastGuard", ours.get("Placement", {}).get("guard"))
    steps = [_step(item) for item in resources if item["type"] in STEP_TYPES]
    passed = {
        node.id: {step_of(it.urn): it for it in steps if it.boot.startswith(f"{node.id}/")}
        for node in (claim.machine.nodes if claim else ())
    }
    attempts = by_kind.get("Attempts", {}).get("inputs", {})
    outputs: dict[str, Any] = next(
        (it.get("outputs", {}) for it in resources if it["type"] == "pulumi:pulumi:Stack"), {}
    )
    state = StackState(
        stack=stack,
        lease=lease,
        claim=claim.reached_as(lease.sites) if claim and lease else claim,
        terms=terms,
        guarded=_may_be_set(guard),
        longest_life_seconds=int(history.get("longestLifeSeconds", 0)),
        fingerprint=StateFingerprint(machine_id=claim.machine.id if claim else "", deadline=stamp),
        logged_in_to=presence.machine.id if presence else outputs.get("machineId") or (lease and lease.adopted) or "",
        presence=presence,
        passed=next(iter(passed.values()), {}),
        passed_by_member=passed if claim and claim.machine.members else {},
        computer=history.get("computer", ""),
        private_key=_revealed(ours.get("Placement", ours.get("Lease", {})).get("privateKey")) or "",
        guard=_revealed(guard) or "",
        run_secrets=_revealed(attempts.get("secrets")) or "",
        notify=json.loads(_revealed(history.get("request")) or "{}").get("settings", {}).get("notify") or "",
        last_outputs=outputs,
    )
    return _with_run(state, attempts["history"], ours.get("Run", {}).get("record")) if attempts else state


def _with_run(state: StackState, history: str, started: str | None) -> StackState:
    """The history is saved before its attempt has a machine or has started, so the later resources complete it."""
    saved = RunHistory.model_validate_json(history)
    record = from_document(AttemptRecord, json.loads(_revealed(started))) if _revealed(started) else None
    run = saved.placed_on(state.claim, state.expires)
    run = run if run.closed else run.with_newer_record(record)
    return replace(state, run=run, fingerprint=state.fingerprint.model_copy(update={"run": saved.stamp}))


def step_of(urn: str) -> str:
    return urn.rpartition("-")[2]


def node_of(urn: str) -> int:
    """The rank of the node whose step that is."""
    return int(found[1]) if (found := re.search(r"node(\d+)-bootstrap-\w+$", urn)) else 0


def _step(item: dict[str, Any]) -> PassedStep:
    inputs = item["inputs"]
    boot = str(next(iter(_revealed(inputs.get("triggers")) or ()), ""))
    return PassedStep(item["urn"], boot, _revealed(inputs.get("stdin")) or "")


def _revealed(value: Any) -> Any:
    if isinstance(value, dict) and value.keys() & {"plaintext", "ciphertext"}:
        return json.loads(value.get("plaintext", "null"))
    return value


def _may_be_set(secret: Any) -> bool:
    """False for a secret text that is empty. Under a passphrase or a KMS key, the ciphertext's length shows that."""
    if not isinstance(secret, dict) or "ciphertext" not in secret:
        return bool(_revealed(secret))
    version, _, rest = secret["ciphertext"].partition(":")
    return version != "v1" or len(base64.b64decode(rest.rpartition(":")[2])) != _ENCRYPTED_EMPTY_BYTES
