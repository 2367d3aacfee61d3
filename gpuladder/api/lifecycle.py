"""The commands that change a machine. Each is `pulumi up` with one thing set."""

import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from gpuladder.api.flags import with_origins
from gpuladder.api.gated_stack import gate_of
from gpuladder.api.machine_access import lacks_machine
from gpuladder.cli.output import Output, span
from gpuladder.config.parsing import KEEP_VARIABLE, STOPPED_VARIABLE, WAIT_VARIABLE
from gpuladder.config.settings import Settings
from gpuladder.core import power
from gpuladder.core.duplicates import ADOPT_VARIABLE
from gpuladder.core.errors import BootstrapError, GpuladderError, MachineError, SettingsError
from gpuladder.core.existing_machine import check_holder
from gpuladder.core.expiry import rfc3339
from gpuladder.core.names import StackName
from gpuladder.core.records import Machine
from gpuladder.core.tables import dollars
from gpuladder.core.terms import HOLD_VARIABLE, HeldBootstrap, Hold, extension
from gpuladder.engine.backend import Backend
from gpuladder.engine.inputs import inputs_for
from gpuladder.engine.operations import Runs
from gpuladder.engine.project import find_project
from gpuladder.engine.state import StackState
from gpuladder.lanes.opened import Lanes
from gpuladder.local.payload import read_payload

WAIT_FOR_CAPACITY_MINUTES = 45


class Handle:
    """One stack, as its owner acts on it."""

    def __init__(self, name: StackName, out: Output, *, create: bool = False) -> None:
        self.name, self.out, self.lanes = name, out, Lanes(out)
        self.backend = Backend(find_project())
        self.project = self.backend.project
        self._new = create and not self.backend.find(name.stack)
        self.state = StackState(name.stack) if self._new else self.backend.existing(name)
        if self.state.lease:
            check_holder(self.state.lease, self.project.owner(name.stack))

    def runs(self) -> Runs:
        self.backend.check_room(self.state.stack)
        return Runs(self.project, self.state.stack, self.out.say, create=self._new)

    def up(
        self,
        changes: Mapping[str, str | None] | None = None,
        env: Mapping[str, str] | None = None,
        replace: Sequence[str] = (),
    ) -> dict[str, Any]:
        """Everything that can be refused is, before a setting is written or a stack is made."""
        stack, own = self.name.stack, self.project.own(self.name.stack)
        changes = {key: value for key, value in (changes or {}).items() if value is not None or key in own}
        if changes or self._new:
            inputs_for(stack, self.project.config(stack, changes), self.project.folder, os.environ | dict(env or {}))
        if self.state.lease and self.state.claim:
            check_holder(self.state.lease, self.project.owner(stack), bool(own))
        runs = self.runs()
        if changes and "intent" not in own:
            # Stays whatever becomes of the changes: a file emptied again would look like one that a clone lacks.
            runs.configure({"intent": str(self.project.config().get("intent") or Settings().intent)})
        try:
            with runs.trying(changes), self.out.working(self.name.machine):
                return runs.up(env, replace)
        except GpuladderError:
            self.backend.mend(self.state.stack)
            raise

    def keep_up(
        self,
        changes: Mapping[str, str | None] | None = None,
        stopped: str = "",
        replace: Sequence[str] = (),
        hold: Hold | None = None,
    ) -> dict[str, Any]:
        """An `up` on the machine that is there, which never rents another, and keeps its expiry and guard."""
        claim = self.state.claimed()
        power.describe_ours(self.lanes(claim.site), claim)
        hold = hold or Hold(expires=self.state.expires or 0, guard=self.state.guard)
        env = {KEEP_VARIABLE: "true", STOPPED_VARIABLE: stopped, HOLD_VARIABLE: hold.model_dump_json()}
        return self.up(changes, env, replace)

    def summarise(self, outputs: dict[str, Any]) -> None:
        left = span(datetime.fromisoformat(outputs["expiresAt"]).timestamp() - self.out.now())
        gpus = f"{outputs['gpuCount']} x {outputs['gpuType']} on {outputs['lane']}"
        expiry = f"expires {outputs['expiresAt']} (in {left})"
        if outputs["ssh"]:
            status = "ready" if outputs["ready"] else "running, not bootstrapped"
            lines = [outputs["ssh"], f"{dollars(outputs['costPerHour'])} an hour; {expiry}"]
        else:
            status, lines = "stopped", [f"`gpuladder resume {self.name.short}` starts it; {expiry}"]
        self.out.report(outputs, f"{outputs['name']} is {status}: {gpus}", *lines)


def provision(name: StackName, changes: Mapping[str, str | None], wait: bool, adopt: str | None, out: Output) -> None:
    handle = Handle(name, out, create=True)
    env = {WAIT_VARIABLE: str(WAIT_FOR_CAPACITY_MINUTES) if wait else ""}
    if adopt:
        _make_room_to_adopt(handle, adopt.strip())
        env |= {ADOPT_VARIABLE: adopt, KEEP_VARIABLE: "true"}
    changes = with_origins(
        changes, handle.project.own(name.stack), lambda: lacks_machine(handle.state, handle.lanes), out.say
    )
    outputs = handle.up(changes, env)
    if not outputs["ssh"]:
        stopped = MachineError(f"{name.machine} is stopped, with its disk. `gpuladder resume {name.short}` starts it.")
        out.report(outputs, failure=stopped)
    handle.summarise(outputs)


def _make_room_to_adopt(handle: Handle, machine_id: str) -> None:
    """Only a new lease can take over a machine's token."""
    lease = handle.state.lease
    if lease is None or lease.adopted == machine_id:
        return
    machines, unasked = gate_of(handle.backend, handle.state.stack, handle.lanes, handle.out.say).machines(handle.state)
    if machines or unasked:
        raise unasked or SettingsError(f"{lease.stack} has {machines[0].machine.label} already, so it adopts nothing.")
    handle.runs().destroy(handle.state.judged)
    handle.state = StackState(handle.state.stack)


def bootstrap(name: StackName, out: Output) -> None:
    handle = Handle(name, out)
    _need_running(handle)
    handle.summarise(handle.keep_up({"bootstrap": None}, replace=list(handle.state.steps.values())))


def push_keys(name: StackName, out: Output) -> None:
    handle = Handle(name, out)
    _need_running(handle)
    if not handle.project.settings(name.stack).bootstrap:
        raise MachineError(f"{name.machine} was never bootstrapped. Run `gpuladder bootstrap {name.short}`.")
    handle.keep_up(replace=[urn for step, urn in handle.state.steps.items() if step == "credentials"])


def resume(name: StackName, out: Output) -> None:
    handle = Handle(name, out)
    handle.summarise(handle.keep_up(stopped="false"))


def extend(name: StackName, days: float | None, ttl_days: float | None, out: Output) -> None:
    handle = Handle(name, out)
    state, claim = handle.state, handle.state.claimed()
    lane = handle.lanes(claim.site)
    # Such a pod can be neither reached nor stopped, and `resume` would refuse it once it has expired.
    failed = (live := power.describe_ours(lane, claim)).status == "failed"
    ttl, expires = extension(claim, state.expires or 0, lane.now(), days, ttl_days)
    if failed:
        out.say(f"{name.machine} has failed, so it is restarted to be given its new expiry.")
    # A guard that is set but not applied is applied now. One that the state holds is never changed here.
    guard = state.guard or next(iter(handle.project.guards(name.stack)), "")
    hold = Hold(expires=expires, guard=guard, bootstrap=_bootstrap_while_extending(handle, live))
    try:
        handle.summarise(handle.keep_up({"ttlDays": ttl}, "false" if failed else "", hold=hold))
    except BootstrapError as error:
        saved = rfc3339(handle.backend.plain_state(state.stack).expires or 0)
        raise BootstrapError(f"{error}\n{name.machine} now expires at {saved}.") from None


def _bootstrap_while_extending(handle: Handle, live: Machine) -> HeldBootstrap:
    """An extension never fails for want of a .env. Steps that run anew, as after a restart, cannot do without it."""
    state = handle.state
    if live.status == "running" and state.presence and state.presence.same_boot(live) and "credentials" in state.steps:
        return "as saved"
    if not live.active:
        return "none"
    try:
        read_payload(handle.project.settings(state.stack), handle.project.folder)
    except GpuladderError as error:
        handle.out.say(f"warning: {state.name.machine} is extended without its bootstrap: {error}")
        return "none"
    return "as set"


def refresh(name: StackName, out: Output) -> None:
    """`pulumi refresh` brings the resources up to date, but never the stack's outputs."""
    handle = Handle(name, out)
    runs = handle.runs()

    def corrections() -> dict[str, object]:
        state = handle.backend.plain_state(handle.state.stack)
        reachable = state.presence and state.presence.address
        return ({} if state.ready else {"ready": False}) | ({} if reachable else {"ssh": "", "host": "", "port": 0})

    with out.working(name.machine):
        runs.refresh()
        if corrections():
            runs.correct_outputs(corrections)
    state = handle.backend.plain_state(handle.state.stack)
    status = state.presence.machine.status if state.presence else "unknown" if state.claim else "gone"
    out.report(
        {"name": name.machine, "state": status, "ready": state.ready},
        f"{name.machine} is {status}, and {'ready' if state.ready else 'not ready'}.",
    )


def _need_running(handle: Handle) -> None:
    claim = handle.state.claimed()
    power.describe_running(handle.lanes(claim.site), claim)
