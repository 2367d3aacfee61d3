"""What the agent records when an attempt ends for a reason of ours, and how it tells `notify`."""

import os
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from gpuladder.agent.admission import decline
from gpuladder.agent.assignment import Assignment
from gpuladder.agent.folder import RunFolder
from gpuladder.agent.log import masked
from gpuladder.agent.preparing import NotPreparedError
from gpuladder.agent.processes import inherited_variables, session_script
from gpuladder.agent.saving import Saver, persist
from gpuladder.core.run_record import AttemptRecord, EndReason, RunState, declined, notify_variables
from gpuladder.store.objects import Store

NOTIFY_SECONDS = 60
OUT_OF_MEMORY = "it was killed, as happens when memory runs out"
KEEPER_KILLED = "the command's parent process was killed"
LOG_IS_INCOMPLETE = "the disk was full, so part of the log is missing"
ENDED_FOR = {
    EndReason.CANCEL: (RunState.CANCELLED, ""),
    EndReason.MAX_HOURS: (RunState.TIMED_OUT, "it reached `maxHours`"),
    EndReason.MAX_COST: (RunState.TIMED_OUT, "it reached `maxCost`"),
    EndReason.EXPIRY: (RunState.TIMED_OUT, "its machine expired"),
    EndReason.STALL: (RunState.STALLED, "its log, files, GPUs and processes were all quiet for `stallMinutes`"),
    EndReason.NOTICE: (RunState.LOST, "its machine was given notice that it is about to end"),
    EndReason.MACHINE_LOST: (RunState.LOST, "the machine restarted while the command ran"),
}


def end_before_the_command(
    folder: RunFolder,
    job: Assignment,
    cause: NotPreparedError,
    before_final: Callable[[AttemptRecord], object] = lambda _: None,
) -> None:
    """All that there is to save is what the failed step has said, as the log."""
    if cause.reason == EndReason.DECLINED:
        before_final(declined(job.run_id, job.attempt, str(cause), time.time()))
        decline(folder, job.attempt, str(cause))
        return
    state, detail = ENDED_FOR.get(cause.reason, (RunState.FAILED, masked(str(cause), job.masks)))
    if cause.reason == EndReason.MACHINE_LOST:
        detail = str(cause) or detail
    if cause.reason == EndReason.INPUT_FAILED and job.started_at:
        # A run that has failed would give up the checkpoints of its earlier attempts.
        state = RunState.LOST
    stop_reason = cause.reason if cause.reason in ENDED_FOR.keys() - {EndReason.MACHINE_LOST} else None
    with suppress(OSError), folder.log(job.attempt).open("ab") as log:
        log.write(os.fsencode(masked(os.fsdecode(cause.output), job.masks)))
    ending = {"reason": cause.reason, "stop_reason": stop_reason, "ended_at": time.time()}
    record = folder.update(state=state, detail=detail, saving=True, output_files=0, **ending)
    error = ""
    if job.store:
        saver = Saver(job, folder, store := Store(job.store, job.store_prefix), job.attempt)
        error = persist(store, lambda: saver.save_manifest(record), job.patience_seconds, lambda _: None)
    final = replace(record, saving=False, saved=bool(job.store) and not error, store_error=error)
    before_final(final)
    if state != RunState.LOST:
        notify(folder, job, final)
    folder.update(saving=False, saved=final.saved, store_error=error)


def notify(folder: RunFolder, job: Assignment, record: AttemptRecord) -> None:
    if not job.notify or folder.read("notified"):
        return
    subprocess.run(
        ["timeout", "-k", "5", str(NOTIFY_SECONDS), "bash", "--norc", "-c", 'eval "$(cat)"'],
        input=os.fsencode(session_script(job, job.notify, notify_variables(job.name, record))),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=inherited_variables(job),
        check=False,
    )
    folder.write("notified", b"yes")
