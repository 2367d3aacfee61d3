"""What a preview says in place of the resources that it cannot know yet."""

from typing import Any, Protocol

import pulumi

from gpuladder.engine.inputs import Inputs, outlook
from gpuladder.engine.program import refusing
from gpuladder.lanes.opened import Lanes
from gpuladder.local.clock import WallClock


class _Placement(Protocol):
    claim: pulumi.Output[dict[str, Any]]


class _LoggingClock(WallClock):
    def say(self, line: str) -> None:
        pulumi.log.info(line)


def preview_ladder(inputs: Inputs, placement: _Placement) -> None:
    """Only when a walk is ahead: a stack that has its machine asks nothing of the other lanes."""

    @refusing
    def show(placed: bool) -> None:
        if not placed:
            found = outlook(inputs, Lanes(_LoggingClock()))
            pulumi.log.info(found.text())
            for warning in found.warnings:
                pulumi.log.warn(warning)

    if pulumi.runtime.is_dry_run():
        placed: pulumi.Output[bool] = pulumi.Output.from_input(placement.claim.is_known())
        placed.apply(show)
