"""The jobs of a file: which need which, and the members of a sweep."""

import hashlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Literal, NamedTuple

from gpuladder.core.credentials import is_credential
from gpuladder.core.errors import SettingsError
from gpuladder.core.job import Job
from gpuladder.core.names import MAX_STACK_LENGTH, parse_name
from gpuladder.core.validation import nearest

MOST_JOBS, MOST_MEMBERS, MOST_MACHINES = 1000, 10_000, 64
DEFAULT_MACHINES = 8
# Leaves room for a member's number, and for the suffix of a spare stack.
MOST_NAME_LENGTH = MAX_STACK_LENGTH - 14
_MOST_FOLDER_BYTES = 120
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

Each = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class JobSpec:
    """One job as its file has it."""

    name: str
    job: Job
    needs: tuple[str, ...] = ()
    each: Each = field(default_factory=dict)
    # Paths and globs. None stands for the whole checkout.
    code: tuple[str, ...] | None = None
    machines: int = DEFAULT_MACHINES
    # How many members a machine that is rented for it is to have GPUs for.
    per_machine: int = 1
    # For messages: the file and the line of the job, and of each of its keys and inputs.
    place: str = ""
    places: Mapping[str, str] = field(default_factory=dict)
    # The rest are for SkyPilot's tasks. "folder" sends the job's folder alone, by SkyPilot's rules.
    sends: Literal["checkout", "folder", "no local files"] = "checkout"
    # The paths of the inputs that are written back to their buckets.
    mounts: tuple[str, ...] = ()

    @property
    def is_skypilots(self) -> bool:
        return self.sends != "checkout"

    def error(self, text: str, key: str = "") -> SettingsError:
        return SettingsError(text).with_place(self.places.get(key, self.place))


class Member(NamedTuple):
    """A job that is no sweep has one, with the number 0 and no name."""

    number: int
    # Of its folder among the results.
    name: str
    env: dict[str, str]


def count_members(each: Each) -> int:
    """Raises ValueError with the fix."""
    for name, values in each.items():
        if not _VARIABLE.fullmatch(name):
            raise ValueError(f"{name[:80]!r} is no name of a variable. Use letters, digits and underscores")
        if isinstance(values, str) or not values:
            raise ValueError(f"{name} has no values. Give a list, as in {name}: [0.1, 0.01] or --each {name}=0.1,0.01")
        if any("\0" in value or len(value) > 4096 for value in values):
            raise ValueError(f"a value of {name} has a NUL, or more than 4,096 characters")
    if (count := math.prod(map(len, each.values()))) > MOST_MEMBERS:
        raise ValueError(f"that sweep has {count:,} members, and the limit is {MOST_MEMBERS:,}")
    for name, values in each.items():
        if repeated := [value for value, times in Counter(values).items() if times > 1]:
            raise ValueError(f"{name[:80]} has {shown_value(name, repeated[0])[:80]!r} twice")
    return count


def members_of(each: Each) -> Iterator[Member]:
    """The last variable changes fastest."""
    if not each:
        yield Member(0, "", {})
        return
    choices = [list(zip(values, _labels(name, values), strict=True)) for name, values in each.items()]
    for number, chosen in enumerate(itertools.product(*choices), 1):
        name = ",".join(label for _, label in chosen)
        if len(encoded := name.encode()) > _MOST_FOLDER_BYTES:
            name = f"{encoded[: _MOST_FOLDER_BYTES - 9].decode(errors='ignore')}~{_short_digest(name)}"
        yield Member(number, name, {variable: value for variable, (value, _) in zip(each, chosen, strict=True)})


def shown_value(name: str, value: str) -> str:
    return "[secret]" if is_credential(name, value) else value


def run_name(job: str, number: int = 0) -> str:
    """The name by which `logs`, `pull` and run:// know a job's latest run."""
    return parse_name(re.sub(r"[^a-z0-9]+", "-", job.lower()).strip("-"), str(number) if number else None).stack


def in_order(specs: Sequence[JobSpec]) -> list[JobSpec]:
    """Each comes after those that it needs. Raises SettingsError for jobs that do not go together."""
    by_name = {spec.name: spec for spec in specs}
    for spec in specs:
        if missing := next((name for name in spec.needs if name not in by_name), None):
            raise spec.error(
                f"{spec.name} needs {missing[:80]!r}, which is no job.{nearest(missing, by_name)}", "needs"
            )
    _refuse_names_that_collide(specs)
    _refuse_one_output_of_two(specs)
    try:
        return [by_name[name] for name in TopologicalSorter({it.name: it.needs for it in specs}).static_order()]
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise by_name[cycle[0]].error(
            f"the jobs need each other in a cycle: {' needs '.join(cycle)}.", "needs"
        ) from None


def with_their_needs(ordered: Sequence[JobSpec], names: Sequence[str], file: str) -> list[JobSpec]:
    """The named jobs and all that they need. With no names, every job."""
    known, wanted = [spec.name for spec in ordered], set(names)
    if (unknown := next((name for name in names if name not in known), None)) is not None:
        raise SettingsError(
            f"{file} has no job {unknown[:80]!r}.{nearest(unknown, known)} Its jobs: {', '.join(known)}."
        )
    for spec in reversed(ordered):
        wanted |= {*spec.needs} if spec.name in wanted else set()
    return [spec for spec in ordered if not names or spec.name in wanted]


def _labels(name: str, values: Sequence[str]) -> list[str]:
    """They differ even on a disk that ignores case, and mean nothing to a shell."""
    texts = [
        f"secret-{number}" if is_credential(name, value) else re.sub(r"[^\w.+@-]|[\ud800-\udfff]", _encoded, value)
        for number, value in enumerate(values, 1)
    ]
    counts = Counter(text.casefold() for text in texts)
    return [f"{name}={text}{f'~{_short_digest(text)}' * (counts[text.casefold()] > 1)}" for text in texts]


def _encoded(found: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in found[0].encode(errors="surrogatepass"))


def _short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _refuse_names_that_collide(specs: Sequence[JobSpec]) -> None:
    names = dict[str, JobSpec]()
    for spec in specs:
        if (other := names.setdefault(run_name(spec.name), spec)) is not spec:
            raise spec.error(f"{other.name} and {spec.name} would have the same name for their runs. Rename one.")
    for name, spec in names.items():
        if (found := re.fullmatch(r"(.+)-\d+", name)) and (sweep := names.get(found[1])) and sweep.each:
            raise spec.error(f"{spec.name} is also the name of a run of the sweep {sweep.name}. Rename it.")


def _refuse_one_output_of_two(specs: Sequence[JobSpec]) -> None:
    """A sweep's outputs lie below its members' names, and so meet no other's."""
    makers = dict[str, str]()
    for spec in (it for it in specs if not it.each):
        for path in (re.sub(r"^(\./)+|/+$", "", it) for it in spec.job.outputs):
            if (other := makers.setdefault(path, spec.name)) != spec.name:
                raise spec.error(
                    f"{other} and {spec.name} both have the output {path!r}. Give each its own.", "outputs"
                )
