"""Opens runs of format 1, which knew only a stack's latest run: in its state, on this computer and in `results`.

Nothing of theirs is moved or changed. Their logs, outputs and checkpoints stay below STACK/RUN-ID in `results`."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpuladder.core.names import is_run_id
from gpuladder.core.run_history import RunHistory
from gpuladder.local.files import state_path
from gpuladder.store.opening import open_store, store_errors_as_ours
from gpuladder.store.runs import RunStore
from gpuladder.store.workers import for_each

_TOP_FOLDERS_OF_FORMAT_2 = ("added", "content", "guests", "inputs", "keys", "names", "pieces", "pruned", "runs")
_AT_ONCE = 16


def migrated(run: RunHistory, stack: str, project: str, owner: str) -> RunHistory:
    """With the fields that format 1 lacks. Any other run is returned as it is."""
    if run.name:
        return run
    owner = (run.claim and run.claim.marker.owner) or owner
    # Nobody has tried whether its store has conditional writes.
    place = {"format_1_prefix": f"{stack}/{run.id}", "results_has_conditional_writes": False}
    return run.replace(project=project, owner=owner, name=stack, stack=stack, **place)


def copy_on_this_computer(name_or_id: str, backend: Callable[[], str]) -> tuple[str, RunHistory, Path] | None:
    """The stack, its run, and the folder of its logs and code. `backend` gives what told this project from another."""
    copies = state_path("runs")
    files = [
        *copies.glob(f"*/{name_or_id}/history.json"),
        *(it.with_name("history.json") for it in copies.glob(f"*/*/{name_or_id}")),
    ]
    for path in files:
        with suppress(OSError, ValueError):
            if path.parents[1].name == hashlib.sha256(backend().encode()).hexdigest()[:16]:
                run = RunHistory.model_validate_json(path.read_bytes())
                return path.parent.name, run, path.with_name(run.id)
    return None


def latest_in_results(results: RunStore, stack: str) -> RunHistory | None:
    return _read(results, stack, "latest.json")


def find_in_results(results: RunStore, run_id: str) -> tuple[str, RunHistory] | None:
    for stack in (it for it in results.top_folders() if "." not in it):
        if run := _read(results, stack, f"{run_id}/run.json"):
            return stack, run
    return None


def ids_on_this_computer() -> list[tuple[str, str]]:
    """Each with its stack, of whichever project."""
    return [(it.parent.name, it.name) for it in state_path("runs").glob("*/*/*") if is_run_id(it.name)]


def ids_in(results: RunStore) -> list[tuple[str, str]]:
    """Each with its stack."""
    top, found = open_store(results.access), list[tuple[str, str]]()

    def look_in(folder: str) -> None:
        # A stack may well have had such a name.
        if folder not in _TOP_FOLDERS_OF_FORMAT_2 or top.size_of(f"{folder}/latest.json") is not None:
            found.extend([(folder, it) for it in top.children(folder) if is_run_id(it)])

    with store_errors_as_ours():
        for_each([it for it in results.top_folders() if "." not in it], look_in, _AT_ONCE)
    return found


def read_in_results(results: RunStore, stack: str, run_id: str) -> RunHistory | None:
    return _read(results, stack, f"{run_id}/run.json")


def _read(results: RunStore, stack: str, key: str) -> RunHistory | None:
    if (folder := results.access.folder) and not (folder / stack).is_dir():
        return None
    with store_errors_as_ours():
        written = open_store(results.access, stack).get(key)
        return RunHistory.model_validate_json(written) if written else None
