"""A run that was queued behind the runs that it needs gets their outputs here, with no client involved."""

import io
import time
from dataclasses import replace

from gpuladder.agent.assignment import Assignment, private_folder
from gpuladder.agent.folder import RunFolder, replace_file
from gpuladder.agent.inputs.cache import InputCache
from gpuladder.agent.preparing import NotPreparedError
from gpuladder.core.job_keys import UPSTREAM_PATH, SameOutputError, key_of, passed_on, upstream_of, upstream_pin
from gpuladder.core.pinned_inputs import InputSource, ListedFile, Protocol, listing_lines
from gpuladder.core.run_record import EndReason, to_json
from gpuladder.store import layout
from gpuladder.store.in_use import InUse, declare
from gpuladder.store.key_index import KeyIndex
from gpuladder.store.objects import Store, StoreError


def with_upstream_outputs(folder: RunFolder, job: Assignment) -> Assignment:
    """Hands the run back unless those have all succeeded and no other run has its key. A client then decides."""
    if not (awaited := job.awaited):
        return job
    assert job.store is not None
    store = Store(job.store, "")
    try:
        by_job = {name: list(awaited.other_files.get(name, ())) for name in awaited.runs}
        for name, runs in awaited.runs.items():
            for member, run_id in runs.items():
                by_job[name] += _outputs_of(store, run_id, name, member)
        parts, files = upstream_of(by_job)
        pin, listing = upstream_pin(by_job, files), b"".join(listing_lines(files))
        began = time.time()
        store.put(layout.content(pin.listing), listing)
        if declare(store, InUse(listings=[pin.listing]), for_run=job.run_id, since=began):
            store.put(layout.content(pin.listing), listing)
        index, key = KeyIndex(store), key_of(awaited.parts | parts)
        if not index.add(key, 0, replace(awaited.entry, at=time.time())) and not any(
            entry.run_id == job.run_id for entry in index.newest_first(key, 1)
        ):
            raise NotPreparedError(EndReason.DECLINED, "another run has had the same job")
    except (StoreError, SameOutputError) as error:
        raise NotPreparedError(EndReason.DECLINED, str(error)) from None
    sources = job.inputs.sources | {UPSTREAM_PATH: InputSource(Protocol.OUTPUTS, job.store.url, "", job.store.options)}
    order = replace(job.inputs, pins=[*job.inputs.pins, *[pin] * bool(files)], sources=sources)
    (cache := InputCache(folder.workspace, order, job.run_id)).add_listing(pin.listing, io.BytesIO(listing))
    cache.take_from_working_folders(pin)
    job = replace(job, inputs=order, awaited=None)
    if saved := Assignment.read(job.run_id):
        completed = replace(saved, inputs=order, awaited=None)
        replace_file(private_folder(job.run_id) / "assignment.json", to_json(completed))
    return job


def _outputs_of(store: Store, run_id: str, job: str, member: str) -> list[ListedFile]:
    manifest = layout.latest_manifest(store.below(layout.run_folder(run_id)))
    if not (manifest and manifest.has_succeeded):
        raise NotPreparedError(EndReason.DECLINED, f"{job}, which it needs, has not succeeded")
    return list(passed_on(manifest.files, manifest.subfolder, job, member))
