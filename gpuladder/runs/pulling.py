"""`pull`: brings results to this computer, from a store or else the machine, and verifies each file by its hash."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from gpuladder.agent.earlier_attempts import saved_outputs
from gpuladder.agent.outputs import as_result, as_typed, hashed
from gpuladder.core.errors import CloudError, GoneError, GpuladderError, MachineError, SettingsError
from gpuladder.core.existing_machine import check_owner
from gpuladder.core.job_settings import below_checkout
from gpuladder.core.names import StackName, as_label
from gpuladder.core.reconcile import NextStep, close
from gpuladder.core.reports import Pulled
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import (
    EndReason,
    Manifest,
    RunState,
    SavedFile,
    environment_in,
    from_document,
    to_json,
    with_hashes,
)
from gpuladder.core.run_status import RunStatus
from gpuladder.local.files import locked
from gpuladder.local.payload import folder_of
from gpuladder.local.results_folder import ResultsFolder
from gpuladder.machines.context import Context
from gpuladder.machines.stopped_disk import disk_of
from gpuladder.remote.host import Host
from gpuladder.remote.remote_run import Described, RemoteRun
from gpuladder.runs.carrying import carry_home
from gpuladder.runs.finding import RunRef, is_latest, latest_run, require_run
from gpuladder.runs.logs import RunLog
from gpuladder.runs.missing_outputs import EVERYTHING, explain
from gpuladder.runs.open_run import OpenRun, RunObservation
from gpuladder.runs.recording import record_end
from gpuladder.runs.releasing import record_end_and_release
from gpuladder.runs.status import read_the_ending, status_of
from gpuladder.runs.transfers import from_checkpoint, from_machine, from_store, selected
from gpuladder.store import layout
from gpuladder.store.opening import store_errors_as_ours

# Up to so many files are flushed one by one. To flush the whole disk can take seconds.
_FEW_FILES = 50


def pull(context: Context, ref: RunRef, paths: Sequence[str], to: Path | None) -> Pulled:
    paths = paths_among_results(paths)
    run = require_run(context, ref) if isinstance(ref, str) else latest_run(context, ref.stack).run
    if not isinstance(ref, str) and (run is None or (paths and _has_another_machine(context, ref, run))):
        return _without_a_run(context, ref, paths, to)
    assert run is not None
    with OpenRun(context, run) as opened:
        opened.require_own()
        pulled = pull_run(opened, observed := opened.observe(), paths, to)
        if not paths and observed.live and opened.run.is_kept_for_missing_output:
            raise MachineError(
                f"Not every output could be pulled, and the disk of {opened.machine_name} still bills: "
                f"{explain(opened.run)}.",
                machine=opened.machine_name,
                still_bills=True,
            ).with_result(pulled)
        return pulled


def _has_another_machine(context: Context, name: StackName, run: RunHistory) -> bool:
    """Whether the name's stack has a machine that somebody has provisioned since the run."""
    state = context.backend.plain_state(listed) if (listed := context.backend.find(name.stack)) else None
    is_for_other_runs = state and state.run and not state.run.keep
    return bool(state and state.claim and not run.is_on(state.claim) and run.finished and not is_for_other_runs)


def paths_among_results(typed: Sequence[str]) -> list[str]:
    """As a manifest names them. `~/x` is in the machine's home, even where a shell has expanded it to this one's."""
    home = f"{Path.home()}/"
    paths = (f"~/{it.removeprefix(home)}" if it.startswith(home) else it for it in map(str.strip, typed))
    try:
        return [below_checkout(as_result(path)) for path in paths]
    except ValueError as error:
        raise SettingsError(f"A path to pull is not valid: {error}.") from None


def pull_run(
    opened: OpenRun,
    observed: RunObservation,
    paths: Sequence[str],
    to: Path | None,
    log: RunLog | None = None,
    *,
    release: bool = True,
    tidy: bool = False,
) -> Pulled:
    """A finished run's machine is released once all its results are verified, and with `tidy` its stack is tidied.

    Without `release` the machine is left as it was. The result's `run.saved` tells whether it may go."""
    # What there is to pull is the lost attempt's, and not that of the one which is due.
    observed = replace(observed, run=observed.seen) if observed.step == NextStep.RECOVER else observed
    context, run, log = opened.context, observed.run, log or RunLog(opened)
    is_current = is_latest(context, run)
    on_machine = _is_on_its_machine(opened, observed, is_current)
    is_here = run.is_saved and run.current is not None and opened.files_here.has_outputs(run.current.attempt)
    wants_any_path = (
        on_machine and paths and (not run.is_in_store or (observed.machine_state == "running" and run.keep))
    )
    in_store = (run.is_in_store or is_here) and not wants_any_path
    if run.is_kept_for_missing_output and run.results and run.current and not (paths or run.current.store_error):
        # The store has those outputs that there are, so the machine need not be started for them.
        in_store = True
    if not (
        in_store or on_machine or (run.any_attempt_started and (run.results or opened.files_here.has_checkpoint()))
    ):
        was = "were pulled earlier" if run.is_saved else "were never saved"
        raise GoneError(
            f"The results of the run {run.id} {was}, and {opened.display_name} has no machine that holds them."
        )

    def after_the_end(ended: RunObservation) -> None:
        if release:
            _release_or_warn(opened, ended, tidy)

    with ExitStack() as stack:
        name = run.name if is_current else f"{run.name}.{run.id}"
        folder = stack.enter_context(_results_folder(context, name, run.id, to))
        if in_store or not on_machine:
            # The machine goes first, since it bills and the store has verified all that it had.
            if observed.step == NextStep.DONE and (is_current or observed.live):
                after_the_end(observed)
                observed = opened.observe() if run.is_kept_for_missing_output else observed
            files = _from_store(opened, observed, folder, paths, log, is_here)
        else:
            files, observed, is_whole = _from_machine(opened, observed, folder, paths, log, stack)
            try:
                if is_whole or observed.run.is_kept_for_missing_output:
                    after_the_end(observed)
            finally:
                if is_whole and not (is_here or observed.run.is_in_store):
                    _keep_in_the_store(opened, observed.run, folder, files)
    if observed.step == NextStep.DONE and observed.live and not opened.machine_stays:
        observed = opened.observe()
    status = status_of(opened, observed).model_copy(update={"pulled_to": str(folder.path), "files": len(files)})
    return _result(opened.display_name, folder, files, status)


def _is_on_its_machine(opened: OpenRun, observed: RunObservation, is_current: bool) -> bool:
    """Once a run is saved, its working folder may be another run's."""
    run = observed.run
    if run.is_saved and not (is_current and (run.keep or not run.may_share_its_machine)):
        return False
    return opened.has_readable_disk(observed.machine_state) or bool(
        observed.live and (run.is_guest or opened.is_in_state)
    )


def _from_store(
    opened: OpenRun, observed: RunObservation, folder: ResultsFolder, paths: Sequence[str], log: RunLog, is_here: bool
) -> list[SavedFile]:
    """A run that was lost gives its last checkpoint too, and the outputs that its attempts had saved."""
    run, store = observed.run, opened.local_files if is_here else opened.results or opened.local_files
    assert run.record is not None
    is_lost = run.record.state == RunState.LOST and not is_here
    log.catch_up(observed)
    with store_errors_as_ours():
        written = store.get(layout.manifest(run.record.attempt))
        if written is None and run.is_in_store:
            opened.records.deciding.refuse_if_pruned(run.id)
            raise CloudError(f"{store.url} no longer has the run's manifest.")
        manifest, attempt = Manifest.from_json(written) if written else None, run.record.attempt
        keys = layout.output_keys(manifest) if manifest else {}
        if not manifest or is_lost:
            keys = saved_outputs(store, attempt, run.checkpoints) | keys
        files = selected(list(keys), paths)
        from_store(store, {file: keys[file] for file in files}, folder)
        if manifest:
            log.verify(attempt, manifest.log)
        unmatched = [path for path in paths if not selected(files, [path])]
        if run.checkpoints and not is_here and (unmatched or (not paths and (not written or is_lost))):
            files += from_checkpoint(store, run.checkpoints, unmatched, folder, files)
    if missing := [path for path in paths if not selected(files, [path])]:
        raise MachineError(
            f"The saved results of the run {run.id} have nothing at {', '.join(map(as_typed, missing))}."
        )
    if not written or is_lost:
        written = to_json((json.loads(written) if written else {"record": run.record}) | {"files": files})
    folder.finish(written, log.files())
    return files


def _from_machine(
    opened: OpenRun,
    observed: RunObservation,
    folder: ResultsFolder,
    paths: Sequence[str],
    log: RunLog,
    stack: ExitStack,
) -> tuple[list[SavedFile], RunObservation, bool]:
    """Also returns whether the run is over and all its results are here.

    `stack` stops the machine again, if it is started for this and is then not released."""
    context, claim, address = opened.context, observed.run.claim, None
    assert claim is not None
    began = context.clock.now()
    if observed.machine_state not in ("running", "gone") or (observed.live and observed.live.status != "running"):
        address = stack.enter_context(disk_of(context, opened.state_with_its_key(), claim, with_gpus=True))
        stack.callback(opened.close)
    with opened.machine(observed, address) as remote:
        if address:
            read_the_ending(opened, remote, log)
            observed = _after_the_restart(opened, observed)
        elif not (observed.run.current and opened.files_here.has_whole_log(observed.run.current.attempt)):
            for _ in log.follow(remote, seconds=0):
                pass
        log.emit_what_is_here()
        run, record, is_done = observed.run, observed.run.current, observed.step == NextStep.DONE
        found, required, is_whole = _described(remote, run, paths)
        files = from_machine(remote, run.folder, found, required, folder, context.reporter, may_change=not is_done)
        about: dict[str, object] = {"record": record, "machine": claim.machine.dump(), "environment": found.environment}
        about |= {"inputs": with_hashes(run.inputs, record), "image": run.image}
        folder.finish(to_json(about | {"files": files}), log.files())
        if not (is_whole and record and is_done):
            return files, observed, False
        if record.stop_reason == EndReason.MAX_COST and run.checkpoints and not run.results:
            carry_home(remote, opened.files_here.folder)
        # The machine is about to go, so its files must be on this disk and not only in its cache.
        _flush([*(folder.path / file.path for file in files), *log.files()])
        if observed.seen.any_attempt_started and files:
            remote.note_verified(files)
        seconds = record.saving_seconds + context.clock.now() - began
        opened.learn(
            saved := record if record.saved else replace(record, saved=True, pulled=True, saving_seconds=seconds)
        )
        observed = replace(observed, run=run.replace(record=saved))
        # A machine that is told may go at once, and other computers must be able to learn of the run's end by then.
        is_told_now = not observed.run.releases_machine or (address and record_end(opened, observed.run))
        if is_told_now and observed.seen.any_attempt_started and observed.live:
            remote.finish(is_pulled=True, may_close=observed.run.releases_machine, even_if_it_lingers=True)
    return files, observed, True


def _flush(files: Sequence[Path]) -> None:
    if len(files) > _FEW_FILES:
        os.sync()
        return
    for path in {*files, *(file.parent for file in files)}:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def keep_what_was_pulled(opened: OpenRun, to: Path) -> None:
    """For a pull to that folder whose client was killed before it had copied the files to the store."""
    run = opened.run
    if not (run.current and run.current.pulled and run.claim) or run.is_in_store:
        return
    if not opened.files_here.has_outputs(run.current.attempt):
        with suppress(FileNotFoundError):
            listed = json.loads((to / ".gpuladder" / run.id / "manifest.json").read_bytes())["files"]
            folder = ResultsFolder(to, run.id, opened.context.reporter, one_run_only=False)
            _keep_in_the_store(opened, run, folder, [from_document(SavedFile, it) for it in listed])


def _keep_in_the_store(opened: OpenRun, run: RunHistory, folder: ResultsFolder, files: list[SavedFile]) -> None:
    """So that the run can be pulled again, whatever becomes of that folder."""
    assert run.current is not None
    assert run.claim is not None
    job, is_kept = run.job, False
    with suppress(OSError):
        opened.files_here.write_log(run.current.attempt, 0, b"")
        log = hashed(opened.files_here.log(run.current.attempt), "log.txt")
        about = run.claim.machine.dump(), run.cost(opened.context.clock.now())
        manifest = Manifest(run.current, log, files, job.run if job else "", *about, subfolder=run.subfolder)
        manifest = replace(
            manifest,
            env=dict(job.env) if job else {},
            secrets=list(run.secrets),
            inputs=with_hashes(run.inputs, run.current),
            image=run.image,
        )
        environment = environment_in(json.loads((folder.own / "manifest.json").read_bytes()))
        is_kept = opened.files_here.keep_outputs(folder.path, replace(manifest, environment=environment))
    if not is_kept:
        opened.context.reporter.warn(
            f"{folder.path} has the only copy of the results, since this disk has no room for another."
        )


def _described(remote: RemoteRun, run: RunHistory, paths: Sequence[str]) -> tuple[Described, Sequence[str], bool]:
    """The files to pull, the patterns that must match, and whether nothing of the run is then left on the machine."""
    record = run.current
    if record and run.is_kept_for_missing_output:
        typed = [path for path in paths if path != EVERYTHING]
        found = remote.describe(run.folder, [*typed, *run.outputs], others=EVERYTHING in paths)
        # With nothing found in its place, only the output itself shows that the work has been fetched.
        is_found = not set(found.missing) & set(run.outputs)
        return found, typed, is_found or bool(paths and record.found_elsewhere and not found.left_behind)
    is_whole = not paths or (set(paths) >= set(run.outputs) and not run.default_outputs)
    is_lost = record and record.state == RunState.LOST
    wanted = [*(paths or run.outputs), *(run.checkpoints if is_lost and not paths else ())]
    required = paths or (run.outputs if record and record.state == RunState.SUCCEEDED else ())
    may_have_files = bool(wanted) or (run.default_outputs and run.may_have_outputs)
    # Of a command that has started there is at least its environment.
    if not (record and record.started_at) and ((run.is_guest and not run.keep) or not may_have_files):
        return Described([], [], [], []), required, is_whole
    return remote.describe(run.folder, wanted, unnamed=is_whole and may_have_files), required, is_whole


def _after_the_restart(opened: OpenRun, observed: RunObservation) -> RunObservation:
    run = observed.run.with_newer_record(opened.run.record)
    if not run.finished and observed.step == NextStep.HOLD and run.any_attempt_started:
        run = close(run, RunState.LOST, "its machine was stopped while it ran", opened.context.clock.now()).run
    return replace(observed, step=NextStep.DONE, run=run) if run.finished else observed


def _release_or_warn(opened: OpenRun, observed: RunObservation, tidy: bool) -> None:
    """Only a machine that still bills is reason enough to fail a pull."""
    try:
        record_end_and_release(opened, observed, tidy=tidy)
    except GpuladderError as error:
        claim = observed.run.claim
        if observed.run.releases_machine and claim and opened.lanes(claim.site).describe(claim.machine):
            # It keeps its class, by which a follower knows whether to try again.
            error.cause = (
                f"The results are safe, but {claim.name} could not be released, and still bills: {error.cause}"
            )
            error.machine, error.still_bills = claim.name, True
            raise
        opened.context.reporter.warn(f"the stack's state does not have the run's end yet: {error}")


def _without_a_run(context: Context, name: StackName, paths: Sequence[str], to: Path | None) -> Pulled:
    """From a machine that was worked on by hand, such as one that has stopped for idleness. It is never released."""
    state = context.backend.existing(name)
    settings = context.settings_of(state)
    claim, paths = state.claimed(), paths or settings.job.outputs
    assert state.lease is not None
    check_owner(state.lease, settings.owner)
    if not paths:
        raise SettingsError(
            f"{name.stack} has no run and no `outputs`. Name what to pull: gpuladder pull {name.short} PATH"
        )
    lane = context.lanes(claim.site)
    with ExitStack() as stack:
        address = None if lane.describe(claim.machine) else lane.address_of_disk(claim)
        address = address or stack.enter_context(disk_of(context, state, claim, with_gpus=True))
        assert address is not None
        remote = RemoteRun(stack.enter_context(Host(address, state.private_key)), claim.workspace)
        stack.callback(remote.close)
        folder = stack.enter_context(_results_folder(context, name.stack, f"machine-{as_label(claim.machine.id)}", to))
        found = remote.describe(folder_of(settings), paths)
        files = from_machine(remote, folder_of(settings), found, paths, folder, context.reporter, may_change=False)
        folder.finish(to_json({"files": files, "machine": claim.machine.dump()}), [])
    return _result(name.machine, folder, files, None)


@contextmanager
def _results_folder(context: Context, name: str, run_id: str, to: Path | None) -> Iterator[ResultsFolder]:
    path = (to or context.results_root / "results" / name).expanduser().absolute()
    with locked(f"pull-{hashlib.sha256(bytes(path)).hexdigest()[:16]}", f"another pull to {path}", context.caller):
        context.started(f"pulling to {path}")
        yield ResultsFolder(
            path, run_id, context.reporter, one_run_only=to is None and not run_id.startswith("machine-")
        )


def _result(name: str, folder: ResultsFolder, files: Sequence[SavedFile], run: RunStatus | None) -> Pulled:
    return Pulled(name=name, folder=folder.path, files=len(files), bytes=sum(file.size for file in files), run=run)
