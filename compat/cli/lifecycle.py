"""`cli.lifecycle` of the first release."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from cli._calling import context_of, show
from cli.backend import Backend
from cli.output import Output
from cli.runs import Runs
from gpuladder.api import ending, lifecycle
from gpuladder.api.lifecycle import WAIT_FOR_CAPACITY_MINUTES
from gpuladder.api.owned_stack import OwnedStack, SettingChanges
from gpuladder.cli.output import asking_unless
from gpuladder.cli.views import as_json
from gpuladder.config.instructions import STOPPED_VARIABLE, instructions_in
from gpuladder.core.machine_info import MachineInfo
from gpuladder.core.names import StackName
from providers.lanes import Lanes

__all__ = [
    "WAIT_FOR_CAPACITY_MINUTES",
    "Handle",
    "bootstrap",
    "extend",
    "provision",
    "push_keys",
    "resume",
    "stop",
    "terminate",
]


class Handle:
    def __init__(self, name: StackName, out: Output, *, create: bool = False) -> None:
        self._stack = OwnedStack(context_of(out), name, create=create)
        self.name, self.out, self.lanes = name, out, Lanes(out)
        self.project, self.state = self._stack.context.project, self._stack.state
        self.backend = Backend(self.project)

    def runs(self) -> Runs:
        return Runs(self.project, self.state.stack, self.out.say, create=self._stack.is_new)

    def up(
        self, changes: SettingChanges | None = None, env: Mapping[str, str] | None = None, replace: Sequence[str] = ()
    ) -> dict[str, Any]:
        variables = dict(env or {})
        with self.out.working(self.name.machine):
            return as_json(self._stack.up(changes or {}, instructions_in(os.environ | variables), replace, **variables))

    def keep_up(
        self, changes: SettingChanges | None = None, stopped: str = "", replace: Sequence[str] = ()
    ) -> dict[str, Any]:
        wish = instructions_in({STOPPED_VARIABLE: stopped}).stopped
        with self.out.working(self.name.machine):
            return as_json(self._stack.up_without_renting(changes, wish, replace))

    def summarise(self, outputs: dict[str, Any]) -> None:
        self.out.show(lambda: MachineInfo.model_validate(outputs))


def provision(name: StackName, changes: SettingChanges, wait: bool, out: Output) -> None:
    show(out, lifecycle.provision, name, changes, wait)


def bootstrap(name: StackName, out: Output) -> None:
    show(out, lifecycle.bootstrap, name)


def push_keys(name: StackName, out: Output) -> None:
    with out.working(name.machine):
        lifecycle.push_keys(context_of(out), name)


def stop(name: StackName, out: Output) -> None:
    show(out, ending.stop, name)


def resume(name: StackName, out: Output) -> None:
    show(out, lifecycle.resume, name)


def extend(name: StackName, days: float | None, ttl_days: float | None, out: Output) -> None:
    show(out, lifecycle.extend, name, days, ttl_days)


def terminate(name: StackName, yes: bool, skip_guard: bool, out: Output) -> None:
    show(out, ending.terminate, name, skip_guard, False, asking_unless(yes))
