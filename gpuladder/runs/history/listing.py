"""Every run of the project, in all its stores. A run that has settled is read once, and then comes from a note here."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from gpuladder.core.errors import GpuladderError, combined_error
from gpuladder.core.history import History, PastRun, chosen, columns_in
from gpuladder.core.records import Record
from gpuladder.core.run_history import RunHistory
from gpuladder.local.files import state_path, write_private
from gpuladder.machines.context import Context
from gpuladder.machines.stores import results_access
from gpuladder.runs.finding import copy_of_format_1, migrated_run, results_of_the_project
from gpuladder.runs.history.reading import read_stored
from gpuladder.store import format_1
from gpuladder.store.run_lists import RunList, list_own_runs, list_runs
from gpuladder.store.runs import RunStore
from gpuladder.store.workers import for_each

_AT_ONCE = 16


class _Note(Record):
    # By id, those that have settled. A run of another project in the same bucket has None.
    runs: dict[str, PastRun | None] = {}
    # By the address of each `results`.
    lists: dict[str, RunList] = {}
    # The runs that the release has left on this computer, of whichever project, that have been looked at.
    of_format_1: frozenset[str] = frozenset()


def history(context: Context, name: str | None, since: float, where: Sequence[str], sort: str | None) -> History:
    """A name stands for its sweep's members too. A store that fails is an error, with the rest as its result."""
    failures = list[GpuladderError]()
    runs = _all_runs(context, failures)
    if since:
        runs = [it for it in runs if it.created_at.timestamp() >= since]
    if name:
        member = re.compile(rf"{re.escape(name)}(-\d+)?")
        runs = [it for it in runs if member.fullmatch(it.name)]
    found = History(runs=tuple(chosen(runs, where, sort)), asked_for=columns_in(where, sort))
    causes = list({str(error): error for error in failures}.values())
    if failure := combined_error("\n".join(["Some runs could not be read.", *map(str, causes)]), causes):
        raise failure.with_result(found)
    return found


def _all_runs(context: Context, failures: list[GpuladderError]) -> list[PastRun]:
    path, now = state_path("history", f"{context.stores.project_id}.json"), context.clock.now()
    note = _note_at(path)
    of_format_1 = _adopt_those_of_format_1(context, note.of_format_1)
    here, lists = list_own_runs(context.stores.folder), dict[str, RunList]()
    # By id, the `results` that has the run, and the stack of one of format 1.
    stores, stacks = dict[str, RunStore](), dict[str, str]()
    for store in results_of_the_project(context, failures):
        address = f"{store.access.options.get('endpoint', '')} {store.access.url}"
        try:
            lists[address] = listed = list_runs(store, note.lists.get(address), now)
        except GpuladderError as error:
            failures.append(error)
        else:
            stores |= dict.fromkeys((*listed.ids, *listed.stacks), store)
            stacks |= listed.stacks
    if failures:
        # What a store that fails has had is not forgotten.
        lists = note.lists | lists
    ids = stores.keys() | ((here.ids | (note.runs.keys() if failures else set())) - here.pruned)
    ids = ids.difference(*(it.pruned for it in lists.values()))
    settled, live = {key: row for key, row in note.runs.items() if key in ids}, list[PastRun]()

    @cache
    def results_at(url: str, name: str | None) -> RunStore:
        return context.stores.results(results_access(context.project, context.project.settings(name), url))

    def read(run_id: str) -> None:
        store = stores.get(run_id)
        try:
            if (run := _record_of(context, run_id, store, stacks.get(run_id))) is None:
                return
            if run.project != context.stores.project_id:
                settled[run_id] = None
                return
            if store is None and run.results and not (run.finished and run.current and run.current.pulled):
                store = results_at(run.results, run.name if context.project.own(run.name) else None)
            if (stored := read_stored(context, run, store)).is_settled:
                settled[run_id] = stored.summary(now)
            else:
                live.append(stored.summary(now))
        except GpuladderError as error:
            failures.append(error)
        except ValueError:
            failures.append(GpuladderError(f"The record of the run {run_id} is damaged."))

    for_each(ids - settled.keys(), read, _AT_ONCE)
    if (settled.keys(), lists, of_format_1) != (note.runs.keys(), note.lists, note.of_format_1):
        with suppress(OSError):
            write_private(
                path, _Note(runs=settled, lists=lists, of_format_1=of_format_1).model_dump_json(by_alias=True)
            )
    return [*filter(None, settled.values()), *live]


def _note_at(path: Path) -> _Note:
    with suppress(OSError, ValueError):
        return _parsed(path.read_bytes())
    return _Note()


# A program that asks again and again, as the page does, would spend most of its time here.
@lru_cache(1)
def _parsed(written: bytes) -> _Note:
    return _Note.model_validate_json(written)


def _adopt_those_of_format_1(context: Context, known: frozenset[str]) -> frozenset[str]:
    found = format_1.ids_on_this_computer()
    for stack in {stack for stack, run_id in found if run_id not in known}:
        copy_of_format_1(context, stack)
    return frozenset(run_id for _, run_id in found)


def _record_of(context: Context, run_id: str, results: RunStore | None, stack: str | None) -> RunHistory | None:
    """This computer may have pulled a run whose end never reached `results`."""
    there, here = results.read(run_id) if results else None, context.stores.local.read(run_id)
    if results and stack and not (there or here) and (old := format_1.read_in_results(results, stack, run_id)):
        there = migrated_run(context, old, stack)
    return here if here and (not there or (here.finished and not there.finished)) else there
