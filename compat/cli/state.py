"""`cli.state` of the first release."""

from collections.abc import Mapping

from gpuladder.core.records import Claim, LeaseRecord, Presence, Terms
from gpuladder.engine import state
from gpuladder.engine.state import STEP_TYPE, R, parse_state, step_of

__all__ = ["STEP_TYPE", "R", "StackState", "parse_state", "step_of"]


class StackState(state.StackState):
    def __init__(
        self,
        stack: str,
        lease: LeaseRecord | None = None,
        claim: Claim | None = None,
        presence: Presence | None = None,
        terms: Terms | None = None,
        steps: Mapping[str, str] = {},
        private_key: str = "",
        guard: str = "",
    ) -> None:
        passed = {name: state.Step(urn, presence.boot if presence else "", "") for name, urn in steps.items()}
        super().__init__(
            stack,
            lease,
            claim,
            terms,
            bool(guard),
            presence=presence,
            passed=passed,
            private_key=private_key,
            guard=guard,
        )
