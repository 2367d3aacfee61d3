"""RunStatus: a run as the user is told of it."""

import signal
from datetime import datetime

from gpuladder.core.errors import MachineError
from gpuladder.core.pinned_inputs import PinnedInput
from gpuladder.core.reconcile import RunMachineState
from gpuladder.core.records import GpuUse, Record
from gpuladder.core.run_record import EndReason, RunState

# As `timeout` has it.
_TIME_LIMIT = 124


class RunStatus(Record):
    # The name that it was submitted under, with `namePrefix` in front and without.
    name: str
    stack: str
    # The stack that has its machine. That is another where it has taken a machine that was up already.
    machine_stack: str = ""
    run_id: str = ""
    state: RunState
    reason: EndReason | None = None
    # The command's own, once it has ended.
    exit_code: int | None = None
    attempt: int = 1
    # Whether its log and outputs have been verified somewhere other than on the machine.
    saved: bool = False
    # How many files its results are, once that is known.
    files: int | None = None
    # The named outputs that match no file, where its machine is kept because of that.
    missing_outputs: tuple[str, ...] = ()
    started_at: datetime | None = None
    ended_at: datetime | None = None
    commit: str = ""
    branch: str = ""
    # The git tree that ran, where that is the commit's with edits.
    tree: str = ""
    # Below the checkout, where the command started.
    subfolder: str = ""
    # Their names alone.
    secrets: tuple[str, ...] = ()
    # With its digest.
    image: str = ""
    inputs: tuple[PinnedInput, ...] = ()
    # An estimate in dollars, for all attempts.
    cost: float = 0
    # Why it is in this state, or what else is amiss.
    detail: str = ""
    # What the cloud says of its machine.
    machine: RunMachineState = "none"
    # With several, the cost is that of all. `failed_node` is the one that failed or was lost first.
    nodes: int = 1
    interconnect: str = ""
    failed_node: int | None = None
    # Whether that machine waits for more runs, and then ends itself.
    lingers: bool = False
    checkpoint_at: datetime | None = None
    # Its place in the store, and the folder that this call has pulled it to.
    results: str | None = None
    pulled_to: str | None = None
    # From `status`, while it runs.
    gpu_use: tuple[GpuUse, ...] = ()

    @property
    def exit_status(self) -> int:
        """What an attached `run` exits with. It is 0 only for a run that has succeeded."""
        if self.state in (RunState.TIMED_OUT, RunState.STALLED):
            return _TIME_LIMIT
        if self.state == RunState.LOST:
            return MachineError.exit_code
        if self.state == RunState.CANCELLED:
            return self.exit_code or 128 + signal.SIGTERM
        return 0 if self.state == RunState.SUCCEEDED else self.exit_code or 1
