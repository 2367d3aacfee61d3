"""Reading what SLURM prints."""

import re
from urllib.parse import parse_qsl, urlencode

from gpuladder.core.errors import CouldNotAskError
from gpuladder.core.expiry import rfc3339
from gpuladder.core.gpus import card_named
from gpuladder.core.records import Machine, Marker, Rung, Status

FORMAT = "job|%i|%T|%S|%e|%r|%k|%j"

_COMMENT = "gpuladder:"
_ENDED = frozenset(
    (
        "BOOT_FAIL",
        "CANCELLED",
        "COMPLETED",
        "DEADLINE",
        "FAILED",
        "NODE_FAIL",
        "OUT_OF_MEMORY",
        "PREEMPTED",
        "TIMEOUT",
    )
)
_STATUS: dict[str, Status] = {"RUNNING": "running", "COMPLETING": "stopping"}


def comment(marker: Marker, rung: Rung, folder: str = "") -> str:
    """`door` says that the job is entered through join.sh, as the first release's were not. `folder` is for a group:
    its members' workspaces are named after it."""
    about = {"card": rung.gpu_type, "gpus": rung.gpu_count, "door": 1} | ({"folder": folder} if folder else {})
    return _COMMENT + urlencode(marker.fields() | about)


def parse_queue(output: str) -> dict[str, tuple[Machine | None, str]]:
    """By job id: the machine, or None for a job that has ended, and the reason that SLURM gives for its state."""
    jobs: dict[str, tuple[Machine | None, str]] = {}
    for line in output.splitlines():
        # Only a job of the user's own with a line break in its name, or a warning, may stand between our rows.
        if not line.startswith("job|") and (jobs or line.startswith("squeue: ")):
            continue
        parts = line.split("|", 7)
        if len(parts) < 8 or parts[0] != "job":
            raise CouldNotAskError(f"squeue's answer makes no sense: {line[:100]!r}")
        _, job_id, state, start, end, reason, note, name = parts
        fields = dict(parse_qsl(note.removeprefix(_COMMENT))) if note.startswith(_COMMENT) else {}
        running = state == "RUNNING"
        machine = Machine(
            id=job_id,
            name=name,
            status=_STATUS.get(state, "starting"),
            gpu_type=card_named(fields.get("card", "")).name,
            gpu_count=_number(fields.get("gpus", "")),
            cost_per_hour=0,
            marker=Marker.read(fields),
            # For a pending job these two are only estimates.
            started=_number(start) if running else 0,
            ceiling=(_number(end) or None) if running else None,
            # Ours are never requeued.
            never_ran=state == "PENDING",
            waiting=_waiting(reason, _number(start)) if state == "PENDING" else None,
            options={key: fields[key] for key in ("door", "folder") if key in fields} or None,
        )
        jobs[job_id] = (None if state in _ENDED else machine, reason)
    return jobs


def parse_limit(output: str) -> float | None:
    """A partition's MaxTime in seconds, from `scontrol show partition`; None for no limit."""
    found = re.search(r"\bMaxTime=(UNLIMITED|INFINITE|[\d-]+:\d+:\d+)", output)
    if found is None:
        raise CouldNotAskError(f"scontrol's answer makes no sense: {output[:100]!r}")
    return seconds_in(found[1])


def seconds_in(limit: str) -> float | None:
    """A time limit as SLURM prints it; None for no limit."""
    found = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", limit)
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups()) if found else (0, 0, 0, 0)
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds or None


def _waiting(reason: str, start: int) -> str:
    estimate = f"SLURM expects it to start at {rfc3339(start)}" if start else "SLURM has no estimate of its start yet"
    return f"pending{f' ({reason})' if reason != 'None' else ''}; {estimate}"


def _number(text: str) -> int:
    return int(text) if text.isdecimal() else 0
