"""Several runs at once: one live table in a terminal, and a line for each change in a pipe."""

from rich.live import Live
from rich.table import Table
from rich.text import Text

from gpuladder.cli import run_views
from gpuladder.cli.output import Output
from gpuladder.core.events import Event, LogText, RunChanged, Started, Transferred
from gpuladder.core.run_record import LIVE_STATES
from gpuladder.core.run_status import RunStatus


class RunTable(Output):
    def __init__(self, as_json: bool, verbose: bool) -> None:
        super().__init__(as_json, verbose, name_stacks=True)
        self._runs: dict[str, RunStatus] = {}
        # By stack, the last thing that it has said.
        self._latest: dict[str, str] = {}
        self._is_live = False

    def _on_event(self, event: Event) -> None:
        if isinstance(event, RunChanged):
            self._changed(event)
        elif lines := event.text[-500:].strip().splitlines():
            self._latest[event.stack] = "".join(filter(str.isprintable, lines[-1]))
        if not isinstance(event, LogText | Started | Transferred | RunChanged):
            self._tell_of(event)
        if self._console.is_terminal and not self._is_live:
            self._is_live = True
            self._live.enter_context(Live(console=self._console, get_renderable=self._table, transient=True))

    def _changed(self, event: RunChanged) -> None:
        before, run = self._runs.get(event.stack), event.status
        self._runs[event.stack] = run
        self._latest[event.stack] = run.detail or (event.text if event.text == "queued" else "")
        # The first has the member's values.
        is_news = before is None or (before.state != run.state and run.state not in LIVE_STATES)
        if not self._console.is_terminal and (is_news or self.verbose):
            self.tell(f"{event.stack}: {event.line}{run.detail and f' ({run.detail})'}")

    def _table(self) -> Table:
        table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), expand=True)
        for title in run_views.HEADER[:-1]:
            table.add_column(title, no_wrap=True)
        table.add_column("latest", no_wrap=True, overflow="ellipsis", ratio=1)
        for stack, run in sorted(self._runs.copy().items(), key=lambda item: (len(item[0]), item[0])):
            table.add_row(*map(Text, (*run_views.cells(run)[:-1], self._latest.get(stack, ""))))
        return table
