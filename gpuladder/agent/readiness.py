"""All that an attempt needs on its machine before the command can start."""

import subprocess
from collections.abc import Callable
from pathlib import Path

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.folder import RunFolder
from gpuladder.agent.input_order import InputError
from gpuladder.agent.outputs import remember_secrets
from gpuladder.agent.preparing import NotPreparedError, Preparer
from gpuladder.agent.upstream import with_upstream_outputs
from gpuladder.core.run_record import EndReason


def get_ready(
    folder: RunFolder, job: Assignment, checkout: Path, restarted: bool, interrupted: Callable[[], EndReason | None]
) -> Assignment:
    """Returns the job with all its inputs, or raises NotPreparedError. `interrupted` is asked during long steps."""
    try:
        if (record := folder.known_record()).ended:
            raise NotPreparedError(record.end_reason or EndReason.SETUP_FAILED, record.detail)
        reason = folder.requested() or (EndReason.MACHINE_LOST if restarted else None)
        # A later attempt ends through the supervisor, which brings the earlier attempts' outputs back.
        if reason in (EndReason.EXPIRY, EndReason.NOTICE) and job.has_own_folder and not job.is_bootstrapped:
            raise NotPreparedError(EndReason.DECLINED, "it ended before the run's turn had come")
        if reason and not job.is_bootstrapped:
            raise NotPreparedError(reason, "")
        folder.reserve_room()
        job = with_upstream_outputs(folder, job)
        Preparer(folder, job, checkout, interrupted).prepare()
        remember_secrets(folder, [*job.secrets.values(), *job.masks])
        folder.write("prepared", b"yes")
    except InputError as error:
        raise NotPreparedError(EndReason.INPUT_FAILED, str(error)) from None
    except (OSError, subprocess.SubprocessError) as error:
        raise NotPreparedError(EndReason.SETUP_FAILED, f"its working folder could not be made ready: {error}") from None
    return job
