"""A make as it goes: one live table in a terminal, and a line for each change of state in a pipe."""

from collections import Counter

from rich.console import Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from gpuladder.cli import make_views
from gpuladder.cli.output import Output
from gpuladder.core.events import Event, JobChanged, Progress, RungTried, StepFinished, StepStarted, Warned
from gpuladder.core.make_report import JobStatus
from gpuladder.core.run_record import RunState

# For the header, the count and the prompt.
_OTHER_LINES = 4


class MakeTable(Output):
    """What a job's own thread reports is its row's last line, so of that only warnings and dry lanes are printed."""

    def __init__(self, as_json: bool, verbose: bool) -> None:
        super().__init__(as_json, verbose, name_stacks=True)
        self._is_live = False
        self._jobs: dict[str, JobStatus] = {}

    def _on_event(self, event: Event) -> None:
        if isinstance(event, JobChanged):
            self._changed(event.job)
        elif not (event.stack or self._is_live):
            super()._on_event(event)
        elif isinstance(event, Warned | RungTried) or (
            isinstance(event, Progress | StepStarted | StepFinished) and (self.verbose or not event.stack)
        ):
            self._tell_of(event)

    def _changed(self, job: JobStatus) -> None:
        before, self._jobs[job.name] = self._jobs.get(job.name), job
        if job.action == "reuse" and job.is_over:
            return
        if not self._console.is_terminal:
            passed_over = ("waiting",) if self.verbose else ("waiting", RunState.QUEUED, RunState.SAVING)
            if job.state not in passed_over and (before is None or before.state != job.state):
                self.tell(_line(job))
        elif not self._is_live:
            self._is_live = True
            self._live_line.close()
            self._live.enter_context(Live(console=self._console, get_renderable=self._table, transient=True))

    def _table(self) -> Group:
        """Where the terminal has too few lines, the jobs that are at work come first, and then those that failed."""
        jobs = list(self._jobs.copy().values())
        urgent = sorted(jobs, key=lambda it: (it.is_over or it.state in ("waiting", "queued"), not it.exit_status))
        shown = {job.name for job in urgent[: max(1, self._console.height - _OTHER_LINES)]}
        table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), expand=True)
        for title in make_views.HEADER[:-1]:
            table.add_column(title, no_wrap=True)
        table.add_column("latest", no_wrap=True, overflow="ellipsis", ratio=1)
        for job in (it for it in jobs if it.name in shown):
            table.add_row(*(Text(cell.replace("\n", " ")) for cell in make_views.cells(job)))
        counts = Counter(map(make_views.state_of, jobs))
        return Group(table, Text(", ".join(f"{count:,} {state}" for state, count in counts.items()), "dim"))


def _line(job: JobStatus) -> str:
    where = f" on {job.machine}" if job.machine and job.state in (RunState.RUNNING, RunState.QUEUED) else ""
    is_why = job.state in (RunState.STARTING, "blocked") or job.action == "reuse"
    note = job.detail or job.reason if job.exit_status else job.reason * is_why
    return f"{job.name}: {job.state}{where}{note and f' ({note})'}"
