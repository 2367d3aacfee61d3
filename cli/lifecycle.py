"""The commands that change a machine. Each is `pulumi up` or `pulumi destroy` with one thing set."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from cli.backend import Backend
from cli.flags import with_origins
from cli.output import Output, span
from cli.project import find_project
from cli.remote import check_guard, lacks_machine
from cli.runs import Runs
from cli.state import StackState
from components.inputs import inputs_for
from ladder import power
from ladder.config import KEEP_VARIABLE, STOPPED_VARIABLE, WAIT_VARIABLE
from ladder.errors import BootstrapError, GpuladderError, GuardError, MachineError, SettingsError
from ladder.expiry import rfc3339
from ladder.keeping import check_holder
from ladder.names import StackName
from ladder.settings import DAY, Settings
from ladder.tables import dollars
from providers import ssh_config
from providers.lanes import Lanes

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
            inputs_for(stack, self.project.config(stack, changes), self.project.folder)
        if self.state.lease and self.state.claim:
            check_holder(self.state.lease, self.project.owner(stack), bool(own))
        runs = self.runs()
        if changes and "intent" not in own:
            # Stays whatever becomes of the changes: a file emptied again would look like one that a clone lacks.
            runs.configure({"intent": str(self.project.config().get("intent") or Settings().intent)})
        with runs.trying(changes), self.out.working(self.name.machine):
            return runs.up(env, replace)

    def keep_up(
        self, changes: Mapping[str, str | None] | None = None, stopped: str = "", replace: Sequence[str] = ()
    ) -> dict[str, Any]:
        """An `up` on the machine that is there, which never rents another."""
        claim = self.state.claimed()
        power.describe_ours(self.lanes(claim.site), claim)
        return self.up(changes, {KEEP_VARIABLE: "true", STOPPED_VARIABLE: stopped}, replace)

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


def provision(name: StackName, changes: Mapping[str, str | None], wait: bool, out: Output) -> None:
    handle = Handle(name, out, create=True)
    changes = with_origins(
        changes, handle.project.own(name.stack), lambda: lacks_machine(handle.state, handle.lanes), out.say
    )
    outputs = handle.up(changes, {WAIT_VARIABLE: str(WAIT_FOR_CAPACITY_MINUTES) if wait else ""})
    if not outputs["ssh"]:
        stopped = MachineError(f"{name.machine} is stopped, with its disk. `gpuladder resume {name.short}` starts it.")
        out.report(outputs, failure=stopped)
    handle.summarise(outputs)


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


def stop(name: StackName, out: Output) -> None:
    """The cloud is asked first, so that no fault in a settings file can keep a machine billing."""
    handle = Handle(name, out)
    claim = handle.state.claimed()
    with out.working(f"stopping {name.machine}"):
        power.stop(handle.lanes(claim.site), claim, out)
    ssh_config.forget(claim.marker.token)
    try:
        handle.keep_up(stopped="true")
    except GpuladderError as error:
        out.say(f"warning: the stack's outputs are out of date: {error}")
    expires = rfc3339(handle.state.expires or 0)
    out.report(
        {"name": name.machine, "state": "stopped", "expiresAt": expires},
        f"{name.machine} is stopped. Its disk is kept, and billed, until it expires at {expires}.",
    )


def resume(name: StackName, out: Output) -> None:
    handle = Handle(name, out)
    handle.summarise(handle.keep_up(stopped="false"))


def extend(name: StackName, days: float | None, ttl_days: float | None, out: Output) -> None:
    handle = Handle(name, out)
    claimed, expires = handle.state.claimed().marker.claimed, handle.state.expires or 0
    if ttl_days is None:
        ttl_days = (max(expires, out.now()) - claimed) / DAY + (1 if days is None else days)
    elif days is not None:
        raise SettingsError("Give --days or --ttl-days, not both.")
    if not math.isfinite(ttl_days) or claimed + ttl_days * DAY < max(expires, out.now()) - 1:
        raise SettingsError(f"That would not extend {name.machine}, which expires at {rfc3339(expires)}.")
    try:
        handle.summarise(handle.keep_up({"ttlDays": f"{ttl_days:.10g}"}))
    except BootstrapError as error:
        saved = rfc3339(handle.backend.state(handle.state.stack).expires or 0)
        raise BootstrapError(f"{error}\n{name.machine} now expires at {saved}.") from None


def terminate(name: StackName, yes: bool, skip_guard: bool, out: Output) -> None:
    handle = Handle(name, out)
    claim = handle.state.claim
    out.confirm(f"Delete {name.machine} and everything on its disk?", yes)
    if claim and handle.state.guard and not skip_guard and handle.lanes(claim.site).describe(claim.machine):
        try:
            with out.working("running the guard"):
                check_guard(handle.state, handle.lanes)
        except GuardError as error:
            raise GuardError(f"{error}\n{name.machine} is untouched. Save the work, or pass --skip-guard.") from None
    with out.working(f"deleting {name.machine}"):
        handle.runs().destroy()
    out.report({"name": name.machine, "state": "gone"}, f"{name.machine} is gone. Nothing of it is billing.")


def _need_running(handle: Handle) -> None:
    claim = handle.state.claimed()
    power.describe_running(handle.lanes(claim.site), claim)
