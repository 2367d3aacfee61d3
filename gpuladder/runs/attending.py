"""An attached `gpuladder run` that stands in for the reaper, for a cluster that nothing else would end."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpuladder.core.reaper_only import EndedOnInterrupt
from gpuladder.core.run_history import RunHistory
from gpuladder.machines.context import Context

_ENDINGS = (signal.SIGTERM, signal.SIGHUP)


class _Attendance:
    def __init__(self, context: Context, undo: ExitStack) -> None:
        self._context, self._undo = context, undo
        # Set once a group may have been rented that only this process would end.
        self.run_id: str | None = None
        self._terminals = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]
        self._is_ending = False

    def __call__(self, run: RunHistory, nodes: int) -> bool:
        # Only the main thread hears of a signal.
        if run.keep or run.linger_seconds or threading.current_thread() is not threading.main_thread():
            return False
        if nodes == 1:
            # A group that has failed to start leaves no claim from which to tell its size.
            return self.run_id is not None
        from gpuladder.machines.unattended import why_no_reaper

        if not self.run_id and why_no_reaper(self._context.project.folder):
            self.run_id = run.id
            # Under nohup, or in a program with handlers of its own, these do not end us.
            for number in (it for it in _ENDINGS if signal.getsignal(it) == signal.SIG_DFL):
                self._undo.callback(signal.signal, number, signal.signal(number, self._on_signal))
        return self.run_id is not None

    def end(self, to: Path | None) -> bool:
        """Whether there was a cluster to end. A timer that has come to work meanwhile takes over."""
        if not self.run_id:
            return False
        from gpuladder.machines.unattended import why_no_reaper
        from gpuladder.runs.cluster_ending import cancel_and_end

        self._is_ending = True
        return bool(why_no_reaper(self._context.project.folder)) and cancel_and_end(self._context, self.run_id, to)

    def _on_signal(self, number: int, _frame: object) -> None:
        if number == signal.SIGHUP:
            # A write to a terminal that has hung up would fail, in the middle of the saving.
            with Path(os.devnull).open("wb") as nothing:
                for descriptor in self._terminals:
                    os.dup2(nothing.fileno(), descriptor)
        handler = signal.getsignal(signal.SIGINT)
        if self._is_ending:
            return
        if handler is signal.default_int_handler or not callable(handler):
            self._is_ending = True
            raise KeyboardInterrupt
        # Pulumi is at work, and holds the stack's lock until it is through.
        threading.Thread(target=_signal_again_after, args=(handler, number), daemon=True).start()


def _signal_again_after(handler: object, number: int) -> None:
    while signal.getsignal(signal.SIGINT) is handler:
        time.sleep(0.05)
    # After the attendance, the signal would kill a process that has nothing left to do about it.
    if callable(signal.getsignal(number)):
        signal.pthread_kill(threading.main_thread().ident or 0, number)


@contextmanager
def attending(context: Context, to: Path | None) -> Iterator[None]:
    """Around the submission of a run and the wait for it. However that ends, it leaves no such cluster behind."""
    with ExitStack() as undo:
        context.attends = attendance = _Attendance(context, undo)
        try:
            yield
        except KeyboardInterrupt:
            if attendance.end(to):
                raise EndedOnInterrupt from None
            raise
        except BaseException:
            attendance.end(to)
            raise
        attendance.end(to)
