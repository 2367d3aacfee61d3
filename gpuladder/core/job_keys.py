"""A job's key, which is the same whenever all that goes into its result is, and what one job passes to the next.

The agent on the machine uses this module too, so it imports only the standard library. It is a stored format."""

import hashlib
import json
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from gpuladder.core.pinned_inputs import InputKind, ListedFile, PinnedInput, listing_lines
from gpuladder.core.run_record import SavedFile, from_document

# By a name that a message can use, a digest of each thing that goes into a result.
Parts = dict[str, str]

CODE = "the code"
# The outputs of the jobs that a job needs are one input, which lies over its whole working folder.
UPSTREAM_PATH = "."
_OUTPUTS_OF = "the outputs of "
# Among a job's results, for files that its command wrote above the folder that it started in.
_ABOVE = "outside-folder"


@dataclass(frozen=True)
class KeyEntry:
    """Says that a run was started for a key, or that somebody has accepted its result for that key."""

    # Empty for an entry that takes back the one before it, whose run was never started.
    run_id: str
    at: float
    owner: str
    computer: str
    # The id of the `make`.
    make: str
    # What had changed, where the result was accepted.
    accepted: str = ""


@dataclass(frozen=True)
class Awaited:
    """For a run that is queued behind the runs that it needs. Its machine completes its key, and claims that."""

    # All but the outputs of those runs.
    parts: Parts
    entry: KeyEntry
    # By the job that is needed: each run's id, by its member's name. A job that is no sweep has one, named "".
    runs: dict[str, dict[str, str]]
    # By job, the files that no run writes.
    other_files: dict[str, list[ListedFile]] = field(default_factory=dict)

    @classmethod
    def from_document(cls, given: dict[str, Any]) -> "Awaited":
        files = {job: [ListedFile._make(it) for it in listed] for job, listed in given["otherFiles"].items()}
        return from_document(cls, given | {"entry": from_document(KeyEntry, given["entry"]), "otherFiles": files})


class SameOutputError(Exception):
    """Two jobs that one job needs have written different files at one path. The message is for the user."""


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def key_of(parts: Mapping[str, str]) -> str:
    return digest(dict(parts))[:40]


def listing_digest(files: Iterable[ListedFile]) -> str:
    found = hashlib.sha256()
    for line in listing_lines(files):
        found.update(line)
    return found.hexdigest()


def outputs_part(job: str) -> str:
    return _OUTPUTS_OF + job


def is_upstream(part: str) -> bool:
    return part.startswith(_OUTPUTS_OF)


def from_its_folder(path: str, subfolder: str) -> str:
    """An output's path among a job's results. `subfolder` is where the command started."""
    if subfolder in ("", "."):
        return path
    return path.removeprefix(f"{subfolder}/") if path.startswith(f"{subfolder}/") else f"{_ABOVE}/{path}"


def passed_on(files: Iterable[SavedFile], subfolder: str, job: str, member: str) -> Iterator[ListedFile]:
    """A run's outputs as a job that needs it finds them."""
    for file in files:
        path = posixpath.join(subfolder, job, member, from_its_folder(file.path, subfolder)) if member else file.path
        yield ListedFile(path, file.size, file.sha256, file.executable)


def upstream_of(files_by_job: Mapping[str, Iterable[ListedFile]]) -> tuple[Parts, list[ListedFile]]:
    """What they add to a job's key, and the files that it gets. Raises SameOutputError."""
    parts, found = Parts(), dict[str, tuple[str, ListedFile]]()
    for job, files in files_by_job.items():
        parts[outputs_part(job)] = listing_digest(listed := sorted(files))
        for file in listed:
            if (other := found.setdefault(file.name, (job, file)))[1] != file:
                raise SameOutputError(
                    f"{other[0]} and {job} have both written {file.name!r}. Give them `outputs` that differ"
                )
    return parts, sorted(file for _, file in found.values())


def upstream_pin(jobs: Iterable[str], files: list[ListedFile]) -> PinnedInput:
    source, size = _OUTPUTS_OF + ", ".join(jobs), sum(file.size for file in files)
    return PinnedInput(UPSTREAM_PATH, source, InputKind.RUN, listing_digest(files), len(files), size, is_in_place=True)
