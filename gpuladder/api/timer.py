"""Timer: `reap` for one project, on this computer's own scheduler."""

from pathlib import Path

from gpuladder.api.calls import OnEvent, api_call
from gpuladder.config.store_key import BACKEND_VARIABLES
from gpuladder.core.reports import TimerStatus
from gpuladder.lanes.registry import all_specs
from gpuladder.local.caller import caller_here


class Timer:
    """Get one from `Project.timer`."""

    def __init__(self, project: Path, on_event: OnEvent | None) -> None:
        self._project, self._on_event = project, on_event

    @api_call
    def install(self, *, every_minutes: int = 5, scheduler: str | None = None) -> TimerStatus:
        """On "systemd", "launchd" or "cron"; unless told, the first that works here. It replaces an earlier one.

        The variables that hold your credentials are saved with it, in a file that only you can read."""
        from gpuladder.local.timer import ProjectTimer

        families = (*BACKEND_VARIABLES, *(it for spec in all_specs().values() for it in spec.variable_families))
        reporter = caller_here(self._on_event).reporter
        return ProjectTimer(self._project).install(every_minutes, scheduler, families, reporter)

    @api_call
    def status(self) -> TimerStatus:
        """Whether the scheduler has it, and when it last worked."""
        from gpuladder.local.timer import ProjectTimer

        return ProjectTimer(self._project).status()

    @api_call
    def remove(self) -> TimerStatus:
        from gpuladder.local.timer import ProjectTimer

        return ProjectTimer(self._project).remove()
