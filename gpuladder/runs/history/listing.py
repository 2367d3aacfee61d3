"""Every run of the project, in all its stores. A run that has settled is read once, and then comes from a note here."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial

from gpuladder.core.errors import GpuladderError, combined_error
from gpuladder.core.history import History, PastRun, chosen
from gpuladder.core.run_history import RunHistory
from gpuladder.local.files import state_path, write_private
from gpuladder.machines.context import Context
from gpuladder.machines.stores import results_access
from gpuladder.runs.finding import copy_of_format_1, migrated_run, results_of_the_project
from gpuladder.runs.history.reading import read_stored
from gpuladder.store import format_1
from gpuladder.store.runs import RunStore
from gpuladder.store.workers import for_each

_AT_ONCE = 16


def history(context: Context, name: str | None, since: float, where: Sequence[str], sort: str | None) -> History:
    """A name stands for its sweep's members too. A store that fails is an error, with the rest as its result."""
    failures = list[GpuladderError]()
    runs = [it for it in _all_runs(context, failures) if it.created_at.timestamp() >= since]
    if name:
        runs = [it for it in runs if re.fullmatch(rf"{re.escape(name)}(-\d+)?", it.name)]
    found = History(runs=tuple(chosen(runs, where, sort)))
    causes = list({str(error): error for error in failures}.values())
    if failure := combined_error("\n".join(["Some runs could not be read.", *map(str, causes)]), causes):
        raise failure.with_result(found)
    return found


def _all_runs(context: Context, failures: list[GpuladderError]) -> list[PastRun]:
    path, now = state_path("history", f"{context.stores.project_id}.json"), context.clock.now()
    # By id. A run of another project in the same bucket has None.
    noted, found = dict[str, PastRun | None](), dict[str, PastRun | None]()
    with suppress(OSError, ValueError):
        noted = {key: row and PastRun.model_validate(row) for key, row in json.loads(path.read_bytes()).items()}
    readers, settled = _readers(context, failures), set(noted)

    @cache
    def results_at(url: str, name: str) -> RunStore:
        return context.stores.results(results_access(context.project, context.project.settings(name or None), url))

    def read(run_id: str) -> None:
        store, reader = readers[run_id]
        try:
            if (run := reader()) is None:
                return
            if run.project != context.stores.project_id:
                found[run_id] = None
                settled.add(run_id)
                return
            if store is None and run.results and not (run.finished and run.current and run.current.pulled):
                store = results_at(run.results, run.name * bool(context.project.own(run.name)))
            found[run_id] = (stored := read_stored(context, run, store)).summary(now)
            settled.update([run_id] * stored.is_settled)
        except GpuladderError as error:
            failures.append(error)
        except ValueError:
            failures.append(GpuladderError(f"The record of the run {run_id} is damaged."))

    for_each([it for it in readers if it not in noted], read, _AT_ONCE)
    # What a store that fails has had is not forgotten.
    found |= {key: row for key, row in noted.items() if key in readers or failures}
    if (kept := {key: row for key, row in found.items() if key in settled}).keys() != noted.keys():
        with suppress(OSError):
            write_private(path, json.dumps({key: row and row.model_dump(mode="json") for key, row in kept.items()}))
    return [row for row in found.values() if row]


def _readers(
    context: Context, failures: list[GpuladderError]
) -> dict[str, tuple[RunStore | None, Callable[[], RunHistory | None]]]:
    """By id: the `results` that has the run, if one does, and how to read its record."""
    local = context.stores.local
    known = set(local.ids())
    for stack, run_id in format_1.ids_on_this_computer():
        if run_id not in known:
            known.update(run.id for run in copy_of_format_1(context, stack))
    readers: dict[str, tuple[RunStore | None, Callable[[], RunHistory | None]]] = {
        run_id: (None, partial(local.read, run_id)) for run_id in known
    }

    def of_format_1(store: RunStore, stack: str, run_id: str) -> RunHistory | None:
        old = format_1.read_in_results(store, stack, run_id)
        return store.read(run_id) or (old and migrated_run(context, old, stack))

    for store in results_of_the_project(context, failures):
        try:
            readers |= {it: (store, partial(_first_of, it, store, local)) for it in store.ids()}
            readers |= {it: (store, partial(of_format_1, store, stack, it)) for stack, it in format_1.ids_in(store)}
        except GpuladderError as error:
            failures.append(error)
    return readers


def _first_of(run_id: str, results: RunStore, local: RunStore) -> RunHistory | None:
    """This computer may have pulled a run whose end never reached `results`."""
    there, here = results.read(run_id), local.read(run_id)
    return here if here and (not there or (here.finished and not there.finished)) else there
