"""Deletes what a survey has found, in an order that may be cut short anywhere. store/in_use.py has the writers' side.

A run goes before the runs that it needs, its records before its files, and all runs before any content. A list's mark
goes before the files that it promises."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count, islice

from gpuladder.core.errors import CouldNotAskError, LockedError
from gpuladder.core.names import new_id
from gpuladder.core.policy import DAY
from gpuladder.core.pruning import Pruned, runs_needed_by
from gpuladder.machines.context import Context
from gpuladder.runs.prune.contents import AT_ONCE, StoreContents
from gpuladder.runs.prune.survey import Survey
from gpuladder.store import in_use, layout
from gpuladder.store.objects import StoredFile
from gpuladder.store.opening import store_errors_as_ours
from gpuladder.store.workers import for_each

# A writer waits for at most one round.
_MOST_IN_A_ROUND = 2000
# Of a round's time, the rest is for a request that has been sent, with its retries.
_SHARE_FOR_DELETING = 1 / 3
_MOST_IDLE_ROUNDS = 5
_IDLE_PAUSE_SECONDS = 0.5
# For how long a writer may be about to put back a list that it has declared.
_LISTING_SECONDS = 3600
# Another prune may be under way with an older survey, and a machine may save for days.
_DECLARATION_SECONDS, _ROUND_FILE_SECONDS = 7 * DAY, 30 * DAY


class Deletion:
    def __init__(self, context: Context, survey: Survey) -> None:
        self._context, self._survey, self._id = context, survey, new_id(context.clock.now())
        self._stores = [it for it in survey.stores if survey.garbage[it] or not survey.doomed.isdisjoint(it.folders)]
        self._rounds, self._idle_rounds = count(1), 0
        self._deleted = defaultdict[StoreContents, list[StoredFile]](list)

    def run(self) -> Pruned:
        survey = self._survey
        with store_errors_as_ours():
            for it in self._stores:
                # A key that may not delete must fail before any run is marked.
                it.store.put(probe := f"/.gpuladder-check/{self._id}", b"")
                it.store.delete(probe)
            for it in self._stores:
                ids = sorted(survey.doomed.intersection(it.folders))
                it.store.put(f"{layout.PRUNES}/{self._id}{layout.BEGUN}", json.dumps(ids).encode())
            self._mark_runs()
            gone = survey.doomed & survey.pruned
            for_each(gone, self._delete_run, AT_ONCE // 4)
            survey.needs.add(survey.uses_of(survey.doomed - gone))
            for it in self._stores:
                marks = [pair for pair in survey.garbage[it] if pair[1].key.startswith(layout.UPLOADED)]
                self._delete_shared(it, marks)
                self._delete_shared(it, survey.garbage[it][len(marks) :])
                self._tidy(it)
                it.store.put(f"{layout.PRUNES}/{self._id}{layout.OVER}", b"")
        return survey.report(gone, self._deleted, dry_run=False)

    def _mark_runs(self) -> None:
        survey = self._survey
        while waiting := survey.doomed - survey.pruned - survey.kept.keys():
            needed = {it for run_id in waiting for it in runs_needed_by(survey.facts[run_id].run)}
            batch = sorted(waiting - needed or waiting)[:_MOST_IN_A_ROUND]
            with self._round(self._stores, batch) as is_in_time:
                survey.read_declarations(survey.stores)
                survey.kept = survey.runs_kept_by_now()
                for_each((it for it in batch if it not in survey.kept), partial(self._mark_run, is_in_time), AT_ONCE)
            self._note_progress(any(it in survey.pruned or it in survey.kept for it in batch))

    def _mark_run(self, is_in_time: Callable[[], bool], run_id: str) -> None:
        """`results` comes first, since everybody looks there."""
        if is_in_time():
            for it in (it for it in reversed(self._stores) if run_id in it.folders):
                it.store.put(layout.pruned(run_id), b"")
                it.pruned.add(run_id)
            self._survey.pruned.add(run_id)

    def _delete_run(self, run_id: str) -> None:
        self._context.caller.cancellation.raise_if_cancelled()
        top, stores = f"/{layout.run_folder(run_id)}", [it for it in self._stores if run_id in it.folders]
        keys = {it: sorted(file.key for file in it.store.files_below(top)) for it in stores}
        for it in stores:
            if run_id not in it.pruned:
                it.store.put(layout.pruned(run_id), b"")
        for it in stores:
            # In order, since an earlier record alone would say that the run goes on.
            for key in (key for key in keys[it] if key.startswith(f"{top}/{layout.RECORDS}/")):
                it.store.delete(key)
        for it in stores:
            # While the indexes are there, the next prune can tell which content went with the run.
            indexes = [f"{top}/{name}" for name in it.folders[run_id].indexes]
            rest = [key for key in keys[it] if key not in indexes and not key.startswith(f"{top}/{layout.RECORDS}/")]
            for_each(rest, it.store.delete, min(len(rest), AT_ONCE // 2))
            for key in indexes:
                it.store.delete(key)

    def _delete_shared(self, store: StoreContents, files: Sequence[tuple[str, StoredFile]]) -> None:
        survey, waiting = self._survey, {file: sha256 for sha256, file in files}

        def delete(is_in_time: Callable[[], bool], file: StoredFile) -> None:
            if survey.is_needed(waiting[file], file):
                del waiting[file]
            elif is_in_time():
                store.store.delete(file.key)
                self._deleted[store].append(file)
                del waiting[file]

        while before := len(waiting):
            batch = list(islice(waiting, _MOST_IN_A_ROUND))
            with self._round([store], {waiting[it] for it in batch}) as is_in_time:
                survey.read_declarations([store])
                survey.needs.add(survey.declared_for_all_but(()))
                if not (is_unclear := self._awaits_a_listing(store)):
                    for_each(batch, partial(delete, is_in_time), AT_ONCE)
            self._note_progress(len(waiting) < before, store if is_unclear else None)

    def _awaits_a_listing(self, store: StoreContents) -> bool:
        """Whether somebody has just declared a list that an earlier round has deleted."""
        survey = self._survey
        return any(
            not survey.needs.listings.issuperset(used.listings)
            for (where, it), used in survey.declared.items()
            if where is store and it.file.written_at > survey.made_at - _LISTING_SECONDS
            if it.run_id not in survey.pruned
        )

    def _tidy(self, store: StoreContents) -> None:
        survey = self._survey
        lapsed_before = min(survey.quiet_before, survey.made_at - _DECLARATION_SECONDS)
        keys = [
            it.file.key
            for where, it in survey.declared
            if where is store and (it.run_id in survey.pruned or survey.has_lapsed(it, lapsed_before))
        ]
        rounds = store.store.files_below(layout.ROUNDS)
        keys += [it.key for it in rounds if it.written_at < survey.made_at - _ROUND_FILE_SECONDS]
        for_each(keys, store.store.delete, AT_ONCE)
        # `history` reads more for as long as a prune has not ended, and one that was killed never says so.
        marks, long_ago = store.store.children(layout.PRUNES), new_id(survey.made_at - _DECLARATION_SECONDS)
        for name in (it.removesuffix(layout.BEGUN) for it in marks if it.endswith(layout.BEGUN)):
            if name < long_ago and name + layout.OVER not in marks:
                store.store.put(f"{layout.PRUNES}/{name}{layout.OVER}", b"")

    @contextmanager
    def _round(self, stores: Sequence[StoreContents], doomed: Collection[str]) -> Iterator[Callable[[], bool]]:
        """Yields whether a request may still be sent. After an error one may be on its way, so the round lapses."""
        self._context.caller.cancellation.raise_if_cancelled()
        if self._context.clock.now() - self._survey.made_at > DAY:
            raise LockedError("What it has read of the stores is more than a day old.")
        # The first clock stands still while a laptop sleeps, and the second can be set back.
        name, began, began_at = f"{self._id}-{next(self._rounds)}", time.monotonic(), time.time()
        for it in stores:
            in_use.announce_round(it.store, name, doomed)
        seconds = in_use.ROUND_SECONDS * _SHARE_FOR_DELETING
        yield lambda: max(time.monotonic() - began, time.time() - began_at) < seconds
        for it in stores:
            in_use.end_round(it.store, name)

    def _note_progress(self, has_any: bool, unclear: StoreContents | None = None) -> None:
        self._idle_rounds = 0 if has_any else self._idle_rounds + 1
        if self._idle_rounds >= _MOST_IDLE_ROUNDS:
            if unclear:
                raise LockedError(f"Somebody has begun to upload an input to {unclear.url}, and its list is not there.")
            raise CouldNotAskError("The store answers too slowly for anything to be deleted safely.")
        if not has_any:
            self._context.caller.sleep(_IDLE_PAUSE_SECONDS)
