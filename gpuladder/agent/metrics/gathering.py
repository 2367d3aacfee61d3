"""Finds a working folder's files of metrics, and makes one set of curves of them."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from gpuladder.agent.metrics.files import MetricsFile
from gpuladder.agent.metrics.series import MOST_METRICS
from gpuladder.agent.written import NOT_WORK
from gpuladder.core.curves import Curves, continued, thinned

MOST_FILES = 200
_MOST_POINTS_OF_ONE, _MOST_POINTS = 1000, 40_000
_USUAL = re.compile(
    r"(?i)trainer_state\.json|.*tfevents.*|(.*[-_.])?(metrics?|results?|history|loss(es)?|scalars|log)([-_.].*)?"
    r"\.(jsonl?|ndjson|[ct]sv)"
)
# A trainer makes a new folder of such a name at each save or start.
_ROTATING_FOLDER = re.compile(r"checkpoint[-_]\d+|version_\d+|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d.*")


def is_usual(file_name: str) -> bool:
    return bool(_USUAL.fullmatch(file_name))


def usual_files(top: Path, since_ns: int) -> Iterator[str]:
    """Those with a name that trainers use, which have been written since then."""
    for folder, inner, names in os.walk(top):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in inner
        inner[:] = [] if is_environment else [it for it in inner if it not in NOT_WORK and not it.startswith(".")]
        for path in (Path(folder, name) for name in names if is_usual(name)):
            with suppress(OSError):
                if not path.is_symlink() and path.is_file() and path.stat().st_mtime_ns >= since_ns:
                    yield str(path.relative_to(top))


def newest_checkpoints_alone(names: Iterable[str]) -> list[str]:
    """Each of Trainer's has the whole history so far. The one before the newest is kept for when that is torn."""
    others, saves = list[str](), dict[str, set[tuple[int, str]]]()
    for name in names:
        if found := re.fullmatch(r"(.*)checkpoint-(\d{1,18})/trainer_state\.json", name):
            saves.setdefault(found[1], set()).add((int(found[2]), name))
        else:
            others.append(name)
    return others + [name for found_there in saves.values() for _, name in sorted(found_there)[-2:]]


def gathered(files: Mapping[str, MetricsFile]) -> tuple[Curves, dict[str, float | None]]:
    """The curves and the last values. A name that two folders have gets its folder's path before it."""
    by_folder: dict[str, list[MetricsFile]] = {}
    for name, file in sorted(files.items(), key=lambda item: (item[1].modified_ns, len(item[0]), item[0])):
        path = PurePosixPath(name)
        # As for train_metrics.csv beside val_metrics.csv.
        own = [path.stem] * (path.suffix.lower() != ".json" and "tfevents" not in path.name)
        lasting = [it for it in path.parts[:-1] if not _ROTATING_FOLDER.fullmatch(it)]
        by_folder.setdefault("/".join([*lasting, *own]), []).append(file)
    lasts = {folder: _last_values(found) for folder, found in by_folder.items()}
    counts = Counter(name for last in lasts.values() for name in last)
    curves, values = Curves(), dict[str, float | None]()
    for folder, found in by_folder.items():
        whole = continued(file.series.curves for file in found)
        for name, value in list(lasts[folder].items())[: MOST_METRICS - len(values)]:
            values[full := f"{folder}/{name}" if folder and counts[name] > 1 else name] = value
            curves |= {full: whole[name]} if name in whole else {}
    most = min(_MOST_POINTS_OF_ONE, _MOST_POINTS // max(1, len(curves)))
    return {name: thinned(points, most) for name, points in curves.items()}, values


def _last_values(files: list[MetricsFile]) -> dict[str, float | None]:
    found = dict[str, float | None]()
    for file in files:
        found |= {name: points[-1][1] for name, points in file.series.curves.items()} | file.series.values
    return found
