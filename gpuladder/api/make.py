"""Make: one `make` of this computer's, as `Project.find_make` returns it."""

from collections.abc import Callable, Sequence

from gpuladder.api.calls import api_call
from gpuladder.core.make_report import MakeReport
from gpuladder.local.make_journal import Journal
from gpuladder.machines.context import Context


class Make:
    """It keeps no state. Found by a job's name, it cancels that job alone, and with it those that need it."""

    def __init__(self, journal: Journal, jobs: Sequence[str], context: Callable[[], Context]) -> None:
        self._journal, self._jobs, self._context = journal, jobs, context

    def __repr__(self) -> str:
        return f"Make({self.id!r})"

    @property
    def id(self) -> str:
        return self._journal.id

    @api_call
    def status(self, *, ask_machines: bool = True) -> MakeReport:
        """How each job stands, or without `ask_machines` how it stood when last seen. It changes nothing."""
        from gpuladder.runs.make.control import as_last_noted, status

        return (status if ask_machines else as_last_noted)(self._context(), self._journal)

    @api_call
    def wait(self) -> MakeReport:
        """Goes on with it to its end. A job that has failed is no error: see the result's `exit_status`."""
        from gpuladder.runs.make.control import wait

        return wait(self._context(), self._journal)

    @api_call
    def cancel(self) -> MakeReport:
        """Ends its runs, saves what they have, starts no more, and releases its machines."""
        from gpuladder.runs.make.control import cancel

        return cancel(self._context(), self._journal, self._jobs)
