"""What a run of format 1 did not record, from what it has left: its outputs, and its stack's settings."""

import hashlib
import json
import re
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from gpuladder.agent.metrics.files import MetricsFile
from gpuladder.agent.metrics.gathering import MOST_FILES, gathered, is_usual, newest_checkpoints_alone
from gpuladder.core.curves import Metrics
from gpuladder.core.errors import GpuladderError
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import Manifest, SavedFile, from_document
from gpuladder.engine.project import ProjectFolder
from gpuladder.runs.assigning import key_of
from gpuladder.runs.variables import split_variables
from gpuladder.store import layout
from gpuladder.store.objects import Store

_MOST_BYTES = 64 << 20


def command_and_variables(project: ProjectFolder, run: RunHistory) -> tuple[str, dict[str, str]]:
    """Nothing, unless the settings are still those that the run had. What is encrypted there stays unseen."""
    with suppress(GpuladderError):
        is_hidden = any(project.is_encrypted(run.name, key) for key in ("run", "runEnv"))
        if not is_hidden and key_of(settings := project.settings(run.name)) == run.key:
            return settings.job.run or "", split_variables(settings)[0]
    return "", {}


def metrics_in_the_store(folder: Store, manifest: Manifest) -> Metrics:
    keys = layout.output_keys(manifest)
    return _metrics_in(manifest.files, lambda file: folder.get(keys[file]))


def metrics_as_pulled(project: Path, run: RunHistory) -> Metrics:
    for name in (run.name, f"{run.name}.{run.id}"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            folder = project / "results" / name
            listed = json.loads((folder / ".gpuladder" / run.id / "manifest.json").read_bytes())["files"]
            return _metrics_in((from_document(SavedFile, it) for it in listed), partial(_pulled, folder))
    return Metrics()


def _pulled(folder: Path, file: SavedFile) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes() if (path := folder / file.path).stat().st_size == file.size else None
    return None


def _metrics_in(outputs: Iterable[SavedFile], content_of: Callable[[SavedFile], bytes | None]) -> Metrics:
    saved = {it.path: it for it in outputs if is_usual(Path(it.path).name)}
    files, unread, room = dict[str, MetricsFile](), dict[str, str](), _MOST_BYTES
    with tempfile.TemporaryDirectory() as scratch:
        for number, name in enumerate(sorted(newest_checkpoints_alone(saved), key=_by_its_numbers)):
            if saved[name].size > room or len(files) == MOST_FILES:
                unread[name] = f"of a run of an earlier release, {MOST_FILES} files and 64 MiB are read"
            elif hashlib.sha256(content := content_of(saved[name]) or b"").hexdigest() != saved[name].sha256:
                unread[name] = "it has been changed or deleted since the run"
            else:
                (path := Path(scratch, Path(name).name)).write_bytes(content)
                files[name], room = MetricsFile(path), room - len(content)
                files[name].read(is_last=True)
                # A manifest has no file's time, and trainers number their folders in turn.
                files[name].modified_ns = number
    curves, last = gathered(files)
    return Metrics(curves, last, unread=unread | {name: file.problem for name, file in files.items() if file.problem})


def _by_its_numbers(name: str) -> tuple[int, str]:
    """What lies higher up is a summary, and comes last."""
    return -name.count("/"), re.sub(r"\d+", lambda found: found[0].zfill(20), name)
