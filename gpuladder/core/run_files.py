"""What `Run.files` returns: a run's curves, parts of its log, and its outputs."""

from gpuladder.core.curves import Curves
from gpuladder.core.history import PastRun
from gpuladder.core.records import Record


class RunCurves(PastRun):
    # By step, and by the seconds since its start.
    curves: Curves
    machine_curves: Curves
    # By path, why a file of metrics could not be read.
    unread: dict[str, str]
    # Whether nothing more can come of it.
    is_settled: bool
    # From `follow`: why it is in this state, or what else is amiss.
    detail: str = ""


class LogWindow(Record):
    text: str
    # Offsets in bytes: of this text, and of the end of all that there is so far.
    start: int
    end: int
    size: int
    # Each attempt has a log of its own.
    attempt: int
    attempts: int


class LogMatch(Record):
    # Of the match itself, in bytes.
    offset: int
    # Of a long line, the part around the match.
    line: str


class LogMatches(Record):
    matches: tuple[LogMatch, ...]
    # Where the search goes on, or None at the log's end.
    next_offset: int | None
    size: int


class OutputFile(Record):
    path: str
    size: int
    sha256: str


class RunOutputs(Record):
    files: tuple[OutputFile, ...]
    # Where the others are, if the stores do not have them all.
    note: str = ""


class OutputText(Record):
    # None for a file that is no text.
    text: str | None
    is_whole: bool
