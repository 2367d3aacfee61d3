"""Takes an attempt into the machine's queue, or declines it. No attempt is ever accepted twice."""

import hashlib
import os
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path

from gpuladder.agent.assignment import Assignment, private_folder, private_folders
from gpuladder.agent.code import describe_code
from gpuladder.agent.folder import SUPERSEDED, RunFolder, read_if_there, replace_file, try_lock
from gpuladder.agent.log import masks_for
from gpuladder.agent.queue import Entry, Queue, wake_pipe
from gpuladder.core.run_record import AttemptRecord, EndReason, RunState, declined, to_json
from gpuladder.store import layout
from gpuladder.store.errors import StoreError
from gpuladder.store.objects import Store

IS_ENDING, NO_LONGER_LINGERS = "it is ending", "it no longer lingers"
_EARLIER_ATTEMPT_ENDS_SECONDS = 300


class RefusedError(Exception):
    """Its message is for the user."""


def admit(queue: Queue, folder: RunFolder, job: Assignment) -> None:
    """Afterwards the run's folder has a record of this attempt or a later one, which may say that it was declined."""
    job = replace(job, checkout=os.environ["GPULADDER_CHECKOUT"], masks=_masks(job))
    if _is_known(folder, job):
        return None
    if job.store:
        _prove_writable(Store(job.store, job.store_prefix, silent_seconds=20), job.attempt)
    if job.node:
        _end_the_earlier_attempt(queue, folder, job)
    with queue.locked():
        if _is_known(folder, job):
            return None
        if not wake_pipe().is_fifo():
            raise RefusedError("an earlier release rented it, and its watchdog cannot supervise a run. Rent a new one")
        entry = _entry_for(job)
        others = [it for it in queue.entries() if it.run_id != job.run_id] if queue.phase()[0] else []
        has_room = _has_room(queue, entry, others)
        if job.is_bootstrapped:
            _check_the_checkout(queue, job, has_room)
            queue.reopen()
        elif reason := _reason_to_decline(queue, job, others, has_room):
            return decline(folder, job.attempt, reason)
        if _enter(queue, folder, job, entry, has_room) and not job.has_own_folder:
            # This run takes over their checkout. Its client has made sure that their results are safe.
            for other in others:
                queue.remove(other.run_id)
        queue.tell_watchdog(job.run_id)
    return None


def prospects(queue: Queue, job: Assignment) -> tuple[str, int]:
    """Why the attempt would be declined now, or else how many runs it would have to wait for. It promises nothing."""
    others = queue.entries() if queue.phase()[0] else []
    has_room = _has_room(queue, _entry_for(job), others)
    reason = IS_ENDING if queue.is_closing() else _reason_to_decline(queue, job, others, has_room)
    return reason, 0 if has_room else max(1, len(others))


def decline(folder: RunFolder, attempt: int, why: str) -> None:
    """It is on record, so that a request which is still on its way cannot be accepted after all."""
    folder.path.mkdir(parents=True, exist_ok=True)
    folder.write("record.json", to_json(declined(folder.run_id, attempt, why, time.time())))


def take_back(queue: Queue, run_ids: list[str]) -> list[str]:
    """Declines those of these runs that still wait for their turn, and returns their ids."""
    with queue.locked():
        folders = (RunFolder(queue.workspace, run_id) for run_id in run_ids)
        waiting = {it: record for it in folders if (record := it.record()) and record.state == RunState.QUEUED}
        for folder, record in waiting.items():
            queue.remove(folder.run_id)
            decline(folder, record.attempt, "it was taken out of the queue")
            shutil.rmtree(private_folder(folder.run_id), ignore_errors=True)
            folder.drop_what_is_spent()
    queue.wake_agent()
    return [folder.run_id for folder in waiting]


def _enter(queue: Queue, folder: RunFolder, job: Assignment, entry: Entry, has_room: bool) -> bool:
    """Returns False if the machine is ending."""
    earlier = folder.record()
    queue.add(entry)
    try:
        # The watchdog has to see that a run is live before this sees whether the machine is ending.
        queue.write_phase("live", job.run_id)
        if queue.is_closing():
            queue.remove(job.run_id)
            decline(folder, job.attempt, IS_ENDING)
            return False
        private_folders().mkdir(mode=0o700, exist_ok=True)
        private_folder(job.run_id).mkdir(mode=0o700, exist_ok=True)
        replace_file(private_folder(job.run_id) / "assignment.json", to_json(job))
        folder.prepare_for_attempt()
        _make_this_version_the_agent(queue.workspace)
        record = AttemptRecord(job.run_id, job.attempt, RunState.STARTING if has_room else RunState.QUEUED)
        traffic = earlier.traffic_dollars if earlier else 0
        record = replace(record, accepted_at=time.time(), started_at=job.started_at, traffic_dollars=traffic)
        folder.write("record.json", to_json(replace(record, input_hashes=job.inputs.hashes)))
    except OSError:
        queue.remove(job.run_id)
        queue.tell_watchdog(job.run_id)
        raise
    return True


def _is_known(folder: RunFolder, job: Assignment) -> bool:
    """A run that was declined may come back through `pulumi up`, which holds the stack's lock."""
    known = folder.record()
    is_back = known and known.reason == EndReason.DECLINED and job.is_bootstrapped
    if known and job.node and job.node.rank and (given := Assignment.read(job.run_id)):
        # A worker may have gone on to a retry of which the client has never heard, since the head was lost.
        return min(given.attempt, known.attempt) >= job.attempt and not is_back
    return bool(known and known.attempt >= job.attempt and not is_back)


def _end_the_earlier_attempt(queue: Queue, folder: RunFolder, job: Assignment) -> None:
    """A node that has outlived another may not know yet that their attempt is lost."""
    deadline = time.monotonic() + _EARLIER_ATTEMPT_ENDS_SECONDS
    while True:
        with queue.locked():
            if (record := folder.record()) is None or _is_known(folder, job):
                return
            is_queued = any(it.run_id == job.run_id for it in queue.entries())
            if lock := try_lock(folder.path):
                lock.close()
                if record.final or not is_queued:
                    return
            if not (folder.path / SUPERSEDED).exists():
                folder.write(SUPERSEDED, b"yes")
                queue.wake_agent()
        if time.monotonic() > deadline:
            raise RefusedError(f"attempt {record.attempt} of the run has not ended there yet")
        time.sleep(0.05)


def _entry_for(job: Assignment) -> Entry:
    capacity = job.machine_gpus or 1
    # A path outside the working folder is the same for every run, so a run that has an input there runs alone.
    # So does one that needs the outputs of those before it.
    runs_alone = bool(job.awaited) or any(pin.is_outside for pin in job.inputs.pins)
    # Runs share a machine only where this is equal, and no other run has the same id.
    needs = f"{job.preparation.credentials} {job.preparation.setup_command}{job.run_id if runs_alone else ''}"
    return Entry(
        job.run_id,
        share=(job.gpus or capacity) if job.has_own_folder else capacity,
        capacity=capacity,
        credentials=hashlib.sha256(needs.encode()).hexdigest(),
        has_own_folder=job.has_own_folder,
        is_bootstrapped=job.is_bootstrapped,
        linger_seconds=job.linger_seconds,
        checkout=Path(job.checkout).name,
    )


def _has_room(queue: Queue, entry: Entry, others: list[Entry]) -> bool:
    phase, last_run = queue.phase()
    if phase == "live" and not others and last_run != entry.run_id:
        # A release from before the queue has started that run, so it has no entry.
        return bool((record := RunFolder(queue.workspace, last_run).record()) is None or record.final)
    needed = entry.share
    for other in others:
        if (record := queue.folder(other).record()) and not record.final:
            needed += other.share
            if needed > entry.capacity or other.credentials != entry.credentials:
                return False
    return True


def _check_the_checkout(queue: Queue, job: Assignment, has_room: bool) -> None:
    if not has_room:
        raise RefusedError(
            f"the run {next((it.run_id for it in queue.unfinished()), queue.phase()[1])} is still live there"
        )
    if job.commit and (commit := describe_code(job).commit) != job.commit:
        raise RefusedError(f"its checkout is at {commit[:12]}, and the first attempt ran {job.commit[:12]}")


def _reason_to_decline(queue: Queue, job: Assignment, others: list[Entry], has_room: bool) -> str:
    if not (queue.workspace / ".gpuladder" / "ready").exists():
        return "it has not been bootstrapped"
    if not has_room and not job.may_wait:
        return "its GPUs are in use"
    if job.has_own_folder:
        is_awaited = any(it.linger_seconds for it in others) or time.time() < queue.lingers_until()
        return "" if is_awaited and not queue.machine_is_kept() else NO_LONGER_LINGERS
    records = filter(None, (queue.folder(other).record() for other in others))
    at_stake = next((record for record in records if not record.saved and record.output_files != 0), None)
    return f"the results of the run {at_stake.run_id} are only in its checkout" if at_stake else ""


def _masks(job: Assignment) -> list[str]:
    hidden = (os.fsdecode(read_if_there(path)) for path in (Path.home() / ".gpuladder").glob("masks-*"))
    return [*job.masks, *(line for text in hidden for line in text.split("\n")), *masks_for(job.secrets.values())]


def _make_this_version_the_agent(workspace: Path) -> None:
    """The watchdog starts whichever version of the agent has last accepted a run."""
    launcher, ours = workspace / ".gpuladder" / "supervisor", Path(sys.argv[0], "launch")
    if not launcher.is_symlink() or launcher.readlink() != ours:
        (draft := launcher.with_suffix(".new")).unlink(missing_ok=True)
        draft.symlink_to(ours)
        draft.replace(launcher)


def _prove_writable(store: Store, attempt: int) -> None:
    try:
        if not store.children():
            raise StoreError(f"it does not see {store.url}, which your computer has written")
        store.put(layout.reached(attempt), b"")
    except StoreError as error:
        raise RefusedError(f"it cannot save to `results`, which must be a place that both reach: {error}") from None
