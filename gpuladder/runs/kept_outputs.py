"""The outputs of a run without `results` that nobody had pulled when its machine was to go.

The gate fetches them, and records where in the WorkStore, so that a later `pull` finds them."""

import json
import socket
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from gpuladder.agent.outputs import as_typed
from gpuladder.core.errors import MachineError
from gpuladder.core.names import StackName, short_name
from gpuladder.core.reports import Pulled
from gpuladder.core.run_record import SavedFile, from_document, to_json
from gpuladder.core.tables import counted
from gpuladder.local.results_folder import ResultsFolder
from gpuladder.machines.context import Context
from gpuladder.machines.work_store import SavedOutputs, WorkStore
from gpuladder.runs.finding import RunRef, latest_run, require_run
from gpuladder.runs.open_run import OpenRun, RunObservation
from gpuladder.runs.pulling import paths_among_results, pull, pull_run
from gpuladder.runs.transfers import from_store, selected
from gpuladder.store import layout
from gpuladder.store.objects import Store
from gpuladder.store.opening import store_errors_as_ours
from gpuladder.store.records import adopt, note_here


def fetch_outputs(opened: OpenRun, observed: RunObservation, *, unattended: bool) -> None:
    """The reaper has no current folder to speak of, and may have no disk that lasts, so it also uses a bucket."""
    context, run_id = opened.context, observed.run.id
    work_store = WorkStore(context.backend, opened.run.name)
    if unattended:
        work_store.require_lasting()
    to = context.project.folder / "results" / f"{opened.run.name}.{run_id}" if unattended else None
    pulled = pull_run(opened, observed, (), to, release=False)
    if not pulled.files:
        return
    manifest = json.loads((pulled.folder / ".gpuladder" / run_id / "manifest.json").read_bytes())
    files = tuple(from_document(SavedFile, it) for it in manifest["files"])
    kept = SavedOutputs(run=opened.run, files=files, computer=socket.gethostname(), folder=str(pulled.folder))
    if unattended and (bucket := work_store.bucket_for(run_id)):
        _upload(bucket, kept)
        kept = kept.model_copy(update={"is_in_store": True})
    work_store.write(kept)
    context.reporter.say(
        f"{counted(len(files), 'output')} of the run {run_id} went to {pulled.folder}. `gpuladder pull "
        f"{short_name(opened.run.name)}` copies them from there."
    )


def pull_wherever_kept(context: Context, ref: RunRef, paths: Sequence[str], to: Path | None) -> Pulled:
    """As `pull`, also for outputs that the gate has fetched on another computer."""
    try:
        return pull(context, ref, paths, to)
    except MachineError:
        run = require_run(context, ref) if isinstance(ref, str) else latest_run(context, ref.stack).run
        name = context.project.stack_named(run.name) if run else ref
        listed = not isinstance(name, str) and context.backend.find(name.stack)
        if isinstance(name, str) or (listed and context.backend.plain_state(listed).lease):
            raise
        kept = (work_store := WorkStore(context.backend, name.stack)).latest_outputs()
        is_wanted = kept and (
            kept.run.id == ref if isinstance(ref, str) else not run or run.created <= kept.run.created
        )
        if not (kept and is_wanted):
            raise
    return _pull_kept(context, name, work_store, kept, paths_among_results(paths), to)


def _pull_kept(
    context: Context, name: StackName, work_store: WorkStore, kept: SavedOutputs, paths: Sequence[str], to: Path | None
) -> Pulled:
    path = (to or Path("results", name.stack)).expanduser().absolute()
    if not (files := selected(kept.files, paths)):
        raise MachineError(
            f"The saved results of the run {kept.run.id} have nothing at {', '.join(map(as_typed, paths))}."
        )
    adopt(context.stores.local, kept.run)
    note_here(context.stores.local, kept.run)
    folder = ResultsFolder(path, kept.run.id, context.reporter, one_run_only=to is None)
    if kept.is_in_store and (store := work_store.bucket_for(kept.run.id)):
        with store_errors_as_ours():
            from_store(store, {file: layout.output_by_name(kept.run.attempt, file.path) for file in files}, folder)
    for file, _ in folder.still_wanted(files):
        if not ((source := Path(kept.folder, file.path)).is_file() and folder.place(file, 0, _pieces(source))):
            raise MachineError(
                f"The outputs of the run {kept.run.id} were fetched to {kept.folder} on {kept.computer}, and "
                f"{file.path} is missing there, or has been changed."
            )
    folder.finish(to_json({"record": kept.run.record, "files": files}), [])
    return Pulled(name=name.machine, folder=folder.path, files=len(files), bytes=sum(it.size for it in files), run=None)


def _upload(store: Store, kept: SavedOutputs) -> None:
    for file in kept.files:
        with store_errors_as_ours(), Path(kept.folder, file.path).open("rb") as content:
            store.put_file(layout.output_by_name(kept.run.attempt, file.path), content, file.size)


def _pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, 1 << 20), b"")
