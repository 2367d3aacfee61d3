"""Reads all of the project's stores and states, and works out what a prune may delete. It changes nothing."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from gpuladder.core.errors import GpuladderError
from gpuladder.core.expiry import utc
from gpuladder.core.names import as_label
from gpuladder.core.policy import DAY
from gpuladder.core.pruning import FreedStore, Pruned, PrunedRun, RunFacts, WhyKept, end_of, runs_to_keep
from gpuladder.core.run_history import RunHistory
from gpuladder.local.make_journal import journals_of
from gpuladder.machines.context import Context
from gpuladder.machines.stores import results_access
from gpuladder.runs.finding import results_of_the_project
from gpuladder.runs.prune.contents import AT_ONCE, Declaration, RunFolder, StoreContents
from gpuladder.runs.prune.needs import Needs
from gpuladder.store import layout
from gpuladder.store.in_use import InUse
from gpuladder.store.objects import StoredFile
from gpuladder.store.runs import RunStore
from gpuladder.store.workers import for_each

# How a list of files begins.
_LISTING = re.compile(rb'\[\["(?:[^"\\]|\\.)*",-?\d+,"[^"]*",(?:true|false),"')
_LISTING_START_BYTES = 1 << 16


class Survey:
    """Making one raises GpuladderError unless all could be read, since what was not may need anything."""

    def __init__(self, context: Context, ended_before: float, only_runs: Collection[str] | None = None) -> None:
        """With `only_runs`, every other run is kept."""
        self._context, self.ended_before, self.made_at = context, ended_before, context.clock.now()
        makes = [it for it in journals_of(context.stores.project_id) if it.is_unfinished]
        # What was written or declared since then may belong to a run that has no record yet.
        self.quiet_before: float = min(ended_before, self.made_at - DAY, *(it.about.get("created", 0) for it in makes))
        self._owner_of = cache(lambda name: as_label(context.project.owner(name)))
        self.stores = list(self._read_stores())
        # Those that a prune has begun to delete. Nothing may rely on them any more.
        self.pruned = set[str]().union(*(it.pruned for it in self.stores))
        self.facts = self._facts()
        self.declared = dict[tuple[StoreContents, Declaration], InUse]()
        self.read_declarations(self.stores, is_first_look=True)
        unfinished = {it.id for it in makes}
        unfinished |= {it.run.make.id for it in self.facts.values() if it.run.make and not it.run.finished}
        self._in_use = {key for key, it in self.facts.items() if it.run.make and it.run.make.id in unfinished}
        for fields in (job for make in makes for job in make.read("job").values()):
            self._in_use |= {fields.get("run_id", ""), fields.get("succeeded_as", ""), fields["row"].get("run_id", "")}
        self._in_use |= self.facts.keys() - only_runs if only_runs is not None else set()
        self.kept = self.runs_kept_by_now()
        present = {run_id for it in self.stores for run_id in it.folders}
        self.doomed = (self.facts.keys() - self.kept.keys()) | (self.pruned & present)
        for run_id in present - self.doomed:
            if failure := next(filter(None, (it.failure for it in self.folders_of(run_id))), None):
                raise failure
        self.needs = Needs(self.stores)
        self.needs.add(self.uses_of(present - self.doomed))
        self.needs.add(self.declared_for_all_but(self.doomed))
        freed = Needs(self.stores, must_be_whole=False)
        freed.add(self.uses_of(self.doomed))
        # By store: each file with its hash.
        self.garbage = {it: list(self._garbage_in(it, freed.hashes)) for it in self.stores}

    def runs_kept_by_now(self) -> dict[str, WhyKept]:
        declared = (run_id for used in self.declared_for_all_but(self.pruned) for run_id in used.runs)
        facts = {run_id: it for run_id, it in self.facts.items() if run_id not in self.pruned}
        return runs_to_keep(facts, self.ended_before, {*self._in_use, *declared})

    def read_declarations(self, stores: Iterable[StoreContents], *, is_first_look: bool = False) -> None:
        """One that is new since the first look counts whatever its age, so that no clock decides a race."""
        for store in stores:
            new = [it for it in store.declarations() if (store, it) not in self.declared]
            lapsed = {it for it in new if is_first_look and self.has_lapsed(it, self.quiet_before)}

            def read(it: Declaration, store: StoreContents = store, lapsed: set[Declaration] = lapsed) -> None:
                self.declared[store, it] = InUse() if it in lapsed else store.read_declaration(it)

            for_each(new, read, AT_ONCE)

    def has_lapsed(self, declaration: Declaration, before: float) -> bool:
        """A run's own lasts for as long as the run."""
        return declaration.file.written_at < before and not any(self.folders_of(declaration.run_id))

    def declared_for_all_but(self, run_ids: Collection[str]) -> Iterator[InUse]:
        return (
            used for (_, it), used in self.declared.items() if not (it.run_id in run_ids or it.run_id in self.pruned)
        )

    def folders_of(self, run_id: str) -> list[RunFolder]:
        return [it.folders[run_id] for it in self.stores if run_id in it.folders]

    def uses_of(self, run_ids: Iterable[str]) -> Iterator[InUse]:
        return (folder.uses for run_id in run_ids for folder in self.folders_of(run_id))

    def is_needed(self, sha256: str, file: StoredFile) -> bool:
        """A list's mark promises all of the list's files, so it stays only while they all do."""
        return sha256 in (self.needs.listings if file.key.startswith(layout.UPLOADED) else self.needs.hashes)

    def limit_garbage_to(self, urls_and_keys: Collection[tuple[str, str]]) -> None:
        """To the shared files that the user has agreed to delete."""
        for store, files in self.garbage.items():
            spared = [(sha256, it) for sha256, it in files if (store.url, it.key) not in urls_and_keys]
            self.needs.add([InUse(listings=[sha256 for sha256, it in spared if it.key.startswith(layout.UPLOADED)])])
            files[:] = [(sha256, it) for sha256, it in files if (store.url, it.key) in urls_and_keys]

    def report(
        self, run_ids: Collection[str], files: dict[StoreContents, list[StoredFile]], *, dry_run: bool
    ) -> Pruned:
        """Of those runs and those shared files."""
        runs = [self.facts[it].run for it in sorted(run_ids) if it in self.facts]
        stores = []
        for store in self.stores:
            folders, shared = [store.folders[it] for it in run_ids if it in store.folders], files.get(store, [])
            count = sum(it.files for it in folders) + len(shared)
            size = sum(it.bytes for it in folders) + sum(it.size for it in shared)
            stores += [FreedStore(url=store.url, files=count, bytes=size)] if count else []
        return Pruned(
            dry_run=dry_run,
            ended_before=utc(self.ended_before),
            runs=tuple(
                PrunedRun(run_id=it.id, name=it.name, state=it.record.shown_state, ended_at=utc(end_of(it)))
                for it in runs
                if it.finished and it.record
            ),
            stores=tuple(stores),
            kept=dict(Counter(self.kept.values()).most_common()),
        )

    def _read_stores(self) -> Iterator[StoreContents]:
        """The project's own comes first. One that only an earlier run names may be gone for good."""
        context, failures = self._context, list[GpuladderError]()
        named = list(results_of_the_project(context, failures))
        if failures:
            raise failures[0]
        yield (local := StoreContents(context.stores.local))
        seen = {local.url}

        def contents_of(runs: RunStore) -> list[StoreContents]:
            is_new = runs.access.url not in seen and (runs.access.folder is None or runs.access.folder.exists())
            seen.add(runs.access.url)
            return [StoreContents(runs)] if is_new else []

        for runs in named:
            yield from contents_of(runs)
        own = (it.run for it in local.folders.values() if it.run and self._is_own(it.run))
        for url, name in {run.results: run.name for run in own if run.results}.items():
            if url.partition("?")[0] not in seen:
                try:
                    settings = context.project.settings(name if context.project.own(name) else None)
                    yield from contents_of(context.stores.results(results_access(context.project, settings, url)))
                except GpuladderError as error:
                    context.reporter.warn(f"the runs in {url.partition('?')[0]} are kept: {error}")

    def _facts(self) -> dict[str, RunFacts]:
        runs, decided = dict[str, RunHistory](), set[str]()
        for store in self.stores:
            for run in (it.run for it in store.folders.values() if it.run):
                if store.url == (run.results or self.stores[0].url).partition("?")[0]:
                    decided.add(run.id)
                # This computer may have pulled a run whose end never reached `results`.
                runs[run.id] = max(run, runs.get(run.id, run), key=lambda it: (it.finished, it.is_saved))
        states, failures = self._context.backend.all_states()
        for stack, error in failures.items():
            error.cause = f"{stack} may have a machine with a run on it, but {error.cause}"
            raise error
        leases = {it.lease.token for it in states if it.lease}
        in_states = {it.run.id for it in states if it.run}
        named = self._last_of_their_names(it for it in runs.values() if self._is_own(it))

        def has_machine(run: RunHistory) -> bool:
            claims = [None if run.machine_has_ended else run.claim, *(it.claim for it in run.lost)]
            return run.id in in_states or any(it.marker.token in leases for it in claims if it)

        return {
            run_id: RunFacts(run, self._is_own(run), run_id in decided, run_id in named, has_machine(run))
            for run_id, run in runs.items()
        }

    def _last_of_their_names(self, runs: Iterable[RunHistory]) -> set[str]:
        names, found = Counter((run.owner, run.name) for run in runs), set[str]()

        def look(name: tuple[str, str]) -> None:
            found.update([entry.run_id for it in self.stores if (entry := it.runs.latest_of(*name))])

        for_each((name for name, count in names.items() if count > 1), look, AT_ONCE)
        return found

    def _is_own(self, run: RunHistory) -> bool:
        return run.project == self._context.stores.project_id and as_label(run.owner) == self._owner_of(run.name)

    def _garbage_in(self, store: StoreContents, of_doomed_runs: set[str]) -> Iterator[tuple[str, StoredFile]]:
        for sha256, file in store.shared_files():
            is_old = file.written_at < self.quiet_before or sha256 in of_doomed_runs
            if self.is_needed(sha256, file) or not (is_old or file.key.startswith(layout.UPLOADED)):
                continue
            if not (store is self.stores[0] and _is_a_listing(Path(f"{self._context.stores.folder}{file.key}"))):
                yield sha256, file


def _is_a_listing(path: Path) -> bool:
    """The project's own store keeps these, since every plan and every `push` reads them with no declaration."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        start = file.read(_LISTING_START_BYTES)
        return not start or bool(_LISTING.match(start))
    return False
