"""What gpuladder reports while it works. The Python API hands these to its caller, and the command prints them."""

from typing import Literal

from gpuladder.core.make_report import JobStatus
from gpuladder.core.records import Attempt, Record
from gpuladder.core.run_status import RunStatus


class Event(Record):
    # One line for a person to read.
    text: str
    # The stack that it is about, or nothing where it is about the whole project.
    stack: str = ""

    @property
    def line(self) -> str:
        return self.text


class Progress(Event):
    """A remark on what is happening, such as how long a wait has lasted."""

    kind: Literal["progress"] = "progress"
    # Whether it is a step on the way, which a person need not read unless something goes wrong.
    is_detail: bool = False


class Warned(Event):
    """Something is amiss, and the work goes on."""

    kind: Literal["warning"] = "warning"

    @property
    def line(self) -> str:
        return f"warning: {self.text}"


class Started(Event):
    """A part of the work begins that may take minutes. It lasts until the next one, or until the call returns."""

    kind: Literal["started"] = "started"


class Transferred(Event):
    """How far a transfer has got, in bytes. It comes twice a second."""

    kind: Literal["transferred"] = "transferred"
    done: int
    total: int
    seconds: float

    @property
    def is_worth_a_line(self) -> bool:
        """For a log, which gets one every ten seconds."""
        return self.seconds >= 10 and self.seconds % 10 < 0.5


class RungTried(Event):
    """The walk has an answer from one rung, in one zone."""

    kind: Literal["rung-tried"] = "rung-tried"
    lane: str
    attempt: Attempt


class StepStarted(Event):
    kind: Literal["step-started"] = "step-started"
    step: str


class StepFinished(Event):
    kind: Literal["step-finished"] = "step-finished"
    step: str
    seconds: float


class StackReaped(Event):
    """The reaper has dealt with one expired stack."""

    kind: Literal["stack-reaped"] = "stack-reaped"
    action: str
    detail: str


class LogText(Event):
    """The next piece of a run's log, which need not end at a line's end. `text` is `data` read as UTF-8."""

    kind: Literal["log"] = "log"
    attempt: int
    data: bytes


class JobChanged(Event):
    """A job of a make, or a member of its sweep, has got further or has printed a line."""

    kind: Literal["job-changed"] = "job-changed"
    job: JobStatus


class RunChanged(Event):
    """A run that is being followed has got further."""

    kind: Literal["run-changed"] = "run-changed"
    status: RunStatus
