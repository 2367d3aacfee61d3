"""RunFiles: what `Run.files` returns.

Each method imports what it needs when it is called, so that other commands do not load it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from gpuladder.api.calls import api_call
from gpuladder.core.names import StackName

if TYPE_CHECKING:
    from gpuladder.core.run_files import LogMatches, LogWindow, OutputText, RunCurves, RunOutputs
    from gpuladder.runs.open_run import OpenRun


class RunFiles:
    """A run's curves, log and outputs, read where they are stored. Only `follow` asks a machine."""

    def __init__(self, ref: str | StackName, opened: "Callable[[], AbstractContextManager[OpenRun]]") -> None:
        self._ref, self._opened = ref, opened

    def __repr__(self) -> str:
        return f"RunFiles({self._ref if isinstance(self._ref, str) else self._ref.stack!r})"

    @api_call
    def curves(self) -> "RunCurves":
        """Its row of the history, with its curves."""
        from gpuladder.runs.history.following import stored_curves

        with self._opened() as opened:
            return stored_curves(opened)

    @api_call
    def follow(
        self,
        on_news: "Callable[[RunCurves], object]",
        *,
        for_as_long_as: Callable[[], bool] = lambda: True,
        with_log: bool = False,
    ) -> None:
        """Copies a live run's metrics from its machine as they come, and `with_log` its log. It changes no machine.

        `on_news` is called at once, with each change and every few seconds. It returns when the attempt ends or the
        connection is cut, and at once for a run that is queued or has no running machine."""
        from gpuladder.runs.history.following import follow

        with self._opened() as opened:
            follow(opened, on_news, for_as_long_as, with_log=with_log)

    @api_call
    def log(
        self,
        offset: int | None = None,
        size: int = 64 << 10,
        *,
        attempt: int | None = None,
        whole_lines: bool = False,
        ask_results: bool = True,
        node: int | None = None,
    ) -> "LogWindow":
        """So many bytes from an offset, or else the end, of the last attempt's log or another's.

        `whole_lines` moves the offset on to a line's start. Without `ask_results`, only the local copy is read.
        With `node` it has the lines of that node alone, and the offsets are still those of the whole log."""
        from gpuladder.runs.history.log_windows import log_window

        with self._opened() as opened:
            return log_window(
                opened, attempt, offset, size, whole_lines=whole_lines, ask_results=ask_results, node=node
            )

    @api_call
    def search_log(
        self, text: str, offset: int = 0, *, attempt: int | None = None, node: int | None = None
    ) -> "LogMatches":
        """The lines that have the text, in the next 16 MiB and at most 200. Go on from the result's `next_offset`."""
        from gpuladder.runs.history.log_windows import search_log

        with self._opened() as opened:
            return search_log(opened, attempt, text, offset, node)

    @api_call
    def outputs(self) -> "RunOutputs":
        """Those that a store has. For a live run, they are the ones saved with its last checkpoint."""
        from gpuladder.runs.history.stored_outputs import list_outputs

        with self._opened() as opened:
            return list_outputs(opened)

    @api_call
    def read(self, path: str) -> Iterator[bytes]:
        """One of `outputs`, in pieces. It raises before the last if the content is not what the run saved."""
        from gpuladder.runs.history.stored_outputs import read_output

        with self._opened() as opened:
            return read_output(opened, path)

    @api_call
    def preview(self, path: str) -> "OutputText":
        """About the first 256 KiB of one of `outputs` as text, with the secrets that are known here masked."""
        from gpuladder.runs.history.stored_outputs import output_text

        with self._opened() as opened:
            return output_text(opened, path)
