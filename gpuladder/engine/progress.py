"""Turns the engine's events into ours as they happen, and into one error at the end."""

import re
import time
from collections.abc import Callable

from pulumi.automation import EngineEvent, OpType

from gpuladder.core.errors import (
    CredentialsError,
    GpuladderError,
    after_cause,
    for_pulumi_with_class_name,
    local_failure,
)
from gpuladder.core.events import Event, StepFinished, StepStarted
from gpuladder.core.reporter import Reporter
from gpuladder.engine import messages
from gpuladder.engine.messages import Failure
from gpuladder.engine.queries import is_refusal
from gpuladder.engine.state import STEP_TYPES, node_of, step_of
from gpuladder.remote.steps import PROGRESS_LINE, step_on_node

_RUNS_A_STEP = (OpType.CREATE, OpType.UPDATE, OpType.CREATE_REPLACEMENT)


class EventRelay:
    def __init__(self, reporter: Reporter, decode: Callable[[str], Event | None] = messages.decode) -> None:
        self._decode = decode
        self._reporter = reporter
        # Whether the run got as far as the stack's resources.
        self.began = False
        # By step: since when it runs, and the resources that do.
        self._started: dict[str, tuple[float, set[str]]] = {}
        self._step_failures: dict[str | None, Failure] = {}
        self._errors: list[tuple[str, str]] = []

    def __call__(self, event: EngineEvent) -> None:
        self.began |= bool(event.resource_pre_event)
        if diagnostic := event.diagnostic_event:
            # Pulumi's colour codes.
            message = re.sub(r"<\{%.*?%\}>", "", diagnostic.message).strip()
            if diagnostic.severity == "error":
                self._errors.append((diagnostic.urn or "", message))
            elif isinstance(ours := self._decode(message), Failure):
                self._step_failures[ours.step] = ours
            elif ours:
                self._reporter.emit(ours)
            elif diagnostic.urn and _is_step(diagnostic.urn) and PROGRESS_LINE.match(message):
                self._reporter.detail(f"{step_on_node(step_of(diagnostic.urn), node_of(diagnostic.urn))}: {message}")
        elif (begun := event.resource_pre_event) and begun.metadata.type in STEP_TYPES:
            if begun.metadata.op in _RUNS_A_STEP:
                self._begin(begun.metadata.urn)
        elif done := event.res_outputs_event:
            self._finish(done.metadata.urn)

    def _begin(self, urn: str) -> None:
        """A step that runs on several nodes at once is reported once."""
        if (step := step_of(urn)) not in self._started:
            self._started[step] = time.monotonic(), set()
            self._reporter.emit(StepStarted(text=f"bootstrap {step}: running", step=step))
        self._started[step][1].add(urn)

    def _finish(self, urn: str) -> None:
        started, running = self._started.get(step := step_of(urn), (0, set()))
        if running == {urn}:
            del self._started[step]
            seconds = time.monotonic() - started
            self._reporter.emit(
                StepFinished(text=f"bootstrap {step}: done ({seconds:.1f} s)", step=step, seconds=seconds)
            )
        running.discard(urn)

    def error(self, fallback: str) -> GpuladderError:
        """The first error of the run that has a known cause."""
        for urn, message in self._errors:
            if "failed to save snapshot" in message:
                return local_failure(OSError(message.rpartition(": ")[2].strip() + ", as Pulumi saved the state"))
            if _is_step(urn) and (failure := self._step_failures.get(step_on_node(step_of(urn), node_of(urn)))):
                # The step has printed the same as its last line, worded for users of plain `pulumi`.
                said = message.replace(for_pulumi_with_class_name(failure.as_error()), "").strip()
                return after_cause(f"{said}\n", failure.as_error())
            if isinstance(reported := self._decode(message), Failure):
                return reported.as_error()
        words = "\n".join(message for _, message in self._errors) or fallback
        return (CredentialsError if is_refusal(words) else GpuladderError)(words)


def _is_step(urn: str) -> bool:
    return any(kind in urn for kind in STEP_TYPES)
