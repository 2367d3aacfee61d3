"""Parts of a run's log, from this computer's copy or from `results`, whichever has more. No machine is asked."""

from functools import partial
from pathlib import Path

from gpuladder.core.credentials import without_keys
from gpuladder.core.errors import SettingsError
from gpuladder.core.log_reading import LogBytes, matches_in, window_of, window_of_node
from gpuladder.core.node_choice import node_to_filter_by
from gpuladder.core.run_files import LogMatches, LogWindow
from gpuladder.runs.logs import pieces_of_log
from gpuladder.runs.open_run import OpenRun
from gpuladder.store.objects import Store
from gpuladder.store.opening import store_errors_as_ours


def log_window(
    opened: OpenRun,
    attempt: int | None,
    offset: int | None,
    size: int,
    *,
    whole_lines: bool,
    ask_results: bool,
    node: int | None,
) -> LogWindow:
    attempt, node = _chosen(opened, attempt), node_to_filter_by(opened.run, node)
    with store_errors_as_ours():
        log = _log_of(opened, attempt, ask_results)
        if node is None:
            start, end, text = window_of(log, offset, size, whole_lines=whole_lines)
        else:
            start, end, text = window_of_node(log, offset, size, node)
    return LogWindow(
        text=without_keys(text), start=start, end=end, size=log.size, attempt=attempt, attempts=opened.run.last_attempt
    )


def search_log(opened: OpenRun, attempt: int | None, text: str, offset: int, node: int | None) -> LogMatches:
    node = node_to_filter_by(opened.run, node)
    with store_errors_as_ours():
        found = matches_in(_log_of(opened, _chosen(opened, attempt), ask_results=True), text, offset, node)
    masked = tuple(it.model_copy(update={"line": without_keys(it.line)}) for it in found.matches)
    return found.model_copy(update={"matches": masked})


def _chosen(opened: OpenRun, attempt: int | None) -> int:
    last = opened.run.last_attempt
    if attempt is not None and not 1 <= attempt <= last:
        raise SettingsError(f"The run {opened.run.id} has no attempt {attempt}. Its last is {last}.")
    return attempt or last


def _log_of(opened: OpenRun, attempt: int, ask_results: bool) -> LogBytes:
    files = opened.files_here
    here = LogBytes(files.log_size(attempt), partial(_read_file, files.log(attempt)))
    if files.has_whole_log(attempt) or not ask_results or (store := opened.results) is None:
        return here
    pieces = pieces_of_log(store, attempt)
    there = LogBytes(max((it.stop for it in pieces.values()), default=0), partial(_read_pieces, store, pieces))
    return there if there.size > here.size else here


def _read_file(path: Path, start: int, end: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(end - start)


def _read_pieces(store: Store, pieces: dict[str, range], start: int, end: int) -> bytes:
    """Pieces may overlap, where a machine's supervisor was restarted."""
    data = bytearray()
    for key, span in pieces.items():
        if (position := start + len(data)) < end and position in span:
            for chunk in store.read(key, position - span.start):
                data += chunk
                if start + len(data) >= end:
                    break
    return bytes(data[: end - start])
