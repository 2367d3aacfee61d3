"""`components.payload` of the first release."""

from pathlib import Path

from gpuladder.core.checks import run_checks
from gpuladder.lanes.checks import source_checks
from gpuladder.lanes.opened import Lanes
from gpuladder.lanes.settings import Settings
from gpuladder.local.clock import WallClock
from gpuladder.local.payload import Payload, check_agent, read_env, read_payload, source_of

__all__ = ["Payload", "check_agent", "objection_to_renting", "read_env", "read_payload"]


def objection_to_renting(settings: Settings, payload: Payload, project: Path) -> str | None:
    findings = run_checks(source_checks(settings, source_of(settings, payload, project), Lanes(WallClock())))
    return next((str(finding.refusal) for finding in findings if finding.refusal), None)
