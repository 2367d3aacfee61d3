"""The process that supervises one run.

The scheduler starts this, and starts it again if it dies, so each step goes on from what the run's folder says."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.ending import ENDED_FOR, end_before_the_command
from gpuladder.agent.folder import RunFolder
from gpuladder.agent.gpus import use_only
from gpuladder.agent.inputs.cache import InputCache
from gpuladder.agent.nodes.command import Command
from gpuladder.agent.preparing import NotPreparedError
from gpuladder.agent.queue import Queue, wake_watchdog
from gpuladder.agent.readiness import get_ready
from gpuladder.agent.run_outputs import RunOutputs
from gpuladder.agent.supervisor import Supervisor
from gpuladder.core.run_record import AttemptRecord, EndReason


def supervise(queue: Queue, folder: RunFolder, booted: float, got_term: Callable[[], bool]) -> None:
    """`got_term` tells whether this process has been sent TERM."""
    record = folder.known_record()
    if not record.final and (job := Assignment.read(record.run_id)):
        checkout, restarted = Path(job.checkout), booted > (record.accepted_at or 0)
        job = replace(job, checkout=str(checkout.with_name(record.folder or checkout.name)))
        with (cache := InputCache(folder.workspace, job.inputs, job.run_id)).giving_way():
            if job.node:
                from gpuladder.agent.nodes.taking_part import take_part

                take_part(folder, job, checkout, restarted, got_term)
            else:
                prepared = job if folder.read("prepared") else _prepare(folder, job, checkout, restarted)
                cache.release()
                if prepared:
                    use_only(prepared, folder.gpu_positions())
                    Supervisor(prepared, folder, Command(prepared, folder), restarted, got_term).run()
    elif not record.final:
        _end_without_assignment(folder, record)
    folder.drop_what_is_spent()
    with queue.locked():
        if folder.known_record().reason == EndReason.DECLINED:
            queue.remove(folder.run_id)
        queue.tell_watchdog(folder.run_id)
    queue.wake_agent()
    wake_watchdog()


def _prepare(folder: RunFolder, job: Assignment, checkout: Path, restarted: bool) -> Assignment | None:
    """Returns the job with all its inputs, or None where the attempt has ended."""
    try:
        return get_ready(folder, job, checkout, restarted, folder.requested)
    except NotPreparedError as error:
        end_before_the_command(folder, job, error)
        return None


def _end_without_assignment(folder: RunFolder, record: AttemptRecord) -> None:
    """The store's key has gone with the home, so the results wait to be pulled."""
    if not record.ended:
        is_cancelled = folder.requested() == EndReason.CANCEL
        state, detail = ENDED_FOR[EndReason.CANCEL if is_cancelled else EndReason.MACHINE_LOST]
        folder.update(state=state, detail=detail, saving=True, ended_at=time.time())
    folder.fail_if_work_is_left()
    if (outputs := RunOutputs.find(folder)) and record.output_files is None:
        folder.update(**outputs.at_end(folder.known_record())[1])
    folder.update(saving=False, store_error="the machine restarted before it had saved them" if record.ended else "")
