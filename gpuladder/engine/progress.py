"""The engine's events, turned into lines as they happen and into one error at the end."""

import re
import time
from collections.abc import Callable

from pulumi.automation import EngineEvent, OpType

from gpuladder.core.errors import REPORTED, BootstrapError, GpuladderError, local_failure
from gpuladder.engine.state import STEP_TYPE, step_of
from gpuladder.local.clock import PREFIX

_KINDS = {kind.__name__: kind for kind in REPORTED}
_RUNS = (OpType.CREATE, OpType.UPDATE, OpType.CREATE_REPLACEMENT)


class Progress:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self.began = False
        self._started: dict[str, float] = {}
        self._errors: list[tuple[str, str]] = []

    def __call__(self, event: EngineEvent) -> None:
        self.began |= bool(event.resource_pre_event)
        if diagnostic := event.diagnostic_event:
            message = re.sub(r"<\{%.*?%\}>", "", diagnostic.message).strip()
            if diagnostic.severity == "error":
                self._errors.append((diagnostic.urn or "", message))
            elif message.startswith(PREFIX):
                self._say(("warning: " if diagnostic.severity == "warning" else "") + message.removeprefix(PREFIX))
        elif (begun := event.resource_pre_event) and begun.metadata.type == STEP_TYPE and begun.metadata.op in _RUNS:
            self._started[begun.metadata.urn] = time.monotonic()
            self._say(f"bootstrap {step_of(begun.metadata.urn)}: running")
        elif (done := event.res_outputs_event) and (started := self._started.pop(done.metadata.urn, None)):
            self._say(f"bootstrap {step_of(done.metadata.urn)}: done ({time.monotonic() - started:.1f} s)")

    def error(self, fallback: str) -> GpuladderError:
        for urn, message in self._errors:
            if "failed to save snapshot" in message:
                return local_failure(OSError(message.rpartition(": ")[2].strip() + ", as Pulumi saved the state"))
            if STEP_TYPE in urn:
                return BootstrapError(message.replace("BootstrapError: ", ""))
            if found := re.search(rf"\b({'|'.join(_KINDS)}): ", message):
                return _KINDS[found[1]](message[found.end() :].strip())
        return GpuladderError("\n".join(message for _, message in self._errors) or fallback)
