"""`cli.runs` of the first release."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from gpuladder.config.instructions import instructions_in
from gpuladder.engine.backend import Backend
from gpuladder.engine.operations import PulumiRunner
from gpuladder.engine.project import ProjectFolder
from gpuladder.local.clock import CallbackClock

__all__ = ["Runs"]


class Runs:
    def __init__(self, project: ProjectFolder, stack: str, say: Callable[[str], None], *, create: bool = False) -> None:
        self._runner = PulumiRunner(project, stack, CallbackClock(lambda event: say(event.line)), create=create)
        self._backend, self._stack = Backend(project), stack

    def configure(self, changes: Mapping[str, str | None]) -> None:
        self._runner.configure(changes)

    def trying(self, changes: Mapping[str, str | None]) -> AbstractContextManager[None]:
        return self._runner.configured_unless_refused(changes)

    def up(self, env: Mapping[str, str] | None = None, replace: Sequence[str] = ()) -> dict[str, Any]:
        variables = dict(env or {})
        self._runner.up(instructions_in(os.environ | variables), replace, **variables)
        return self._backend.outputs(self._stack)

    def destroy(self, *, recover: bool = True) -> None:
        self._runner.destroy(free_dead_lock=recover)
