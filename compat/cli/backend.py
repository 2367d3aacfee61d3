"""`cli.backend` of the first release."""

from typing import Any

from gpuladder.engine import backend
from gpuladder.engine.state import StackState

__all__ = ["Backend"]


class Backend(backend.Backend):
    def states(self) -> tuple[list[StackState], dict[str, Any]]:
        states, failures = super().states()
        return states, {stack: str(error) for stack, error in failures.items()}

    def is_locked(self, stack: str) -> bool:
        return bool(self.locks(stack))
