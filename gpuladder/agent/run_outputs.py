"""A run's outputs: those that were named, or else what its command wrote. Also what it wrote in their place.

All that this needs is in the run's folder, so it still works once a restart has erased the home."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from gpuladder.agent.assignment import Assignment, private_folder
from gpuladder.agent.folder import OF_THE_NODES, RunFolder
from gpuladder.agent.outputs import (
    CREDENTIAL_NAMES,
    IN_HOME,
    IN_WORKSPACE,
    OUTSIDE,
    PRIVATE_NAMES,
    Collector,
    Outputs,
    as_typed,
    is_below,
)
from gpuladder.agent.queue import Queue
from gpuladder.agent.written import NOT_WORK, Versions, changed_after, list_work, next_tick
from gpuladder.core.run_record import AttemptRecord, EndReason, RunState, from_document, to_json
from gpuladder.store.checkpoints import snapshot

_SKIPPED = NOT_WORK | {*PRIVATE_NAMES, *CREDENTIAL_NAMES}
# Some programs keep their results in ~/.cache, so only the known downloads there are passed over.
_DOWNLOADS = ("huggingface", "torch", "pip", "uv", "triton", "wandb", "vllm")
# Tools write small files to the home's hidden folders all the time.
_LEAST_HIDDEN_BYTES = 1 << 20
_MOST_LISTED = 10
_WANTED, _START, _VERSIONS, _END = "wanted.json", "start.json", "start.versions", "end.json"
_LEFT_OUT, _GATHERED = "left-out.json", f"{OF_THE_NODES}/gathered.json"


@dataclass(frozen=True)
class Wanted:
    """The part of a job that says what its outputs are."""

    checkout: str
    outputs: list[str]
    default_outputs: bool
    cannot_stop: bool
    checkpoints: list[str]
    # Of a `file://` store, which may lie where the command writes.
    store_folder: str


@dataclass(frozen=True)
class Start:
    """How things were when the run's first attempt on this disk began."""

    attempt: int = 1
    tick: int | None = None
    unreadable: list[str] = field(default_factory=list)
    checkpoints: dict[str, list[int]] = field(default_factory=dict)


@dataclass
class Gathered:
    """What has come of bringing the other nodes' outputs to the head."""

    # Files that are outputs, even where no pattern matches them.
    extra: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    # The ranks that hold no only copy any more.
    whole_nodes: list[int] = field(default_factory=list)


class RunOutputs:
    def __init__(self, folder: RunFolder, wanted: Wanted) -> None:
        self._folder, self._wanted, self._checkout = folder, wanted, Path(wanted.checkout)
        self._store_folders = [Path(wanted.store_folder)] if wanted.store_folder else []
        self._home_stamp = private_folder(folder.run_id) / "started"

    @classmethod
    def of_job(cls, folder: RunFolder, job: Assignment) -> "RunOutputs":
        store = str(job.store.folder or "") if job.store else ""
        return cls(
            folder, Wanted(job.checkout, job.outputs, job.default_outputs, job.cannot_stop, job.checkpoints, store)
        )

    @classmethod
    def find(cls, folder: RunFolder) -> "RunOutputs | None":
        """None where no command has started, or an earlier release started it and wrote no such file."""
        written = folder.read(_WANTED)
        return cls(folder, from_document(Wanted, json.loads(written))) if written else None

    @property
    def patterns(self) -> list[str]:
        return self._wanted.outputs

    @cached_property
    def start(self) -> Start:
        return from_document(Start, json.loads(self._folder.read(_START) or "{}"))

    @cached_property
    def _versions_at_start(self) -> Versions:
        """With none on record, as after a full disk, every file counts as written."""
        return Versions.load(self._folder.read(_VERSIONS))

    def note_start(self, attempt: int) -> None:
        """A later attempt on the same disk keeps the first one's start, so what that one wrote still counts."""
        with suppress(OSError):
            (self._folder.path / _END).unlink(missing_ok=True)
            self._folder.write(_WANTED, to_json(self._wanted))
            if not self._home_stamp.exists():
                next_tick(self._home_stamp)
        if self._folder.read(_START):
            return
        listing = list_work(self._checkout, _SKIPPED, self._store_folders)
        self._versions_at_start = Versions.of(self._checkout, listing)
        with suppress(OSError):
            tick = next_tick(self._folder.path / "started")
            self.start = Start(attempt, tick, listing.unreadable, self._checkpoint_versions())
            self._folder.write(_START, to_json(self.start))
            self._folder.write(_VERSIONS, self._versions_at_start.dump())

    def leave_out(self, path: str) -> None:
        """What the command has written there is safe elsewhere."""
        self._folder.write(_LEFT_OUT, to_json([*json.loads(self._folder.read(_LEFT_OUT) or "[]"), path]))

    def note_gathered(self, gathered: Gathered) -> None:
        self._folder.write(_GATHERED, to_json(gathered))

    def gathered(self) -> Gathered:
        return from_document(Gathered, json.loads(self._folder.read(_GATHERED) or "{}"))

    def now(self) -> Outputs:
        return self.written() if self._wanted.default_outputs else self._collector().collect(self._wanted.outputs)

    def fresh_patterns(self) -> list[str]:
        """Those that match a file which this run has written."""
        changed = self._collector().collect(self._wanted.outputs).changed_ns
        return [pattern for pattern, at in changed.items() if at >= (self.start.tick or 0)]

    def written(self) -> Outputs:
        """What the command has written or changed in the checkout, less environments, caches and secrets."""
        listing, roots = list_work(self._checkout, _SKIPPED, self._store_folders), self._wanted.checkpoints
        names = Versions.of(self._checkout, listing).changed_since(self._versions_at_start)
        apart = [*roots, *json.loads(self._folder.read(_LEFT_OUT) or "[]")]
        names = [name for name in (*names, *self._written_through(listing.links)) if not is_below(name, apart)]
        # Saving a checkpoint links to its files, which moves their change times. It may also lie in a cache.
        names += [name for name, it in self._checkpoint_versions().items() if it != self.start.checkpoints.get(name)]
        found = self._collector().files_among(sorted(names))
        found.problems += [f"{it} cannot be read" for it in listing.unreadable if it not in self.start.unreadable]
        return found

    def written_here(self) -> set[str]:
        """With the named outputs that are new, since those may lie in a cache."""
        named = self._collector().collect(self._wanted.outputs).files
        return {
            *self.written().files,
            *(name for name, it in named.items() if it.st_ctime_ns >= (self.start.tick or 0)),
        }

    def at_end(self, record: AttemptRecord) -> tuple[Outputs, dict[str, object]]:
        """The files to save, and what they change in the record. Whatever is written after this is not the run's."""
        found, roots, others = self.now(), self._wanted.checkpoints, Outputs()
        named = set() if self._wanted.default_outputs else set(found.files)
        is_kept = False
        self._add_what_was_gathered(found)
        # A folder that holds only what the repository has in it, such as a .gitkeep, may be the wrong one too.
        is_stale = any(changed < (self.start.tick or 0) for changed in found.changed_ns.values())
        if found.missing or (is_stale and record.state != RunState.LOST):
            names = [name for name in self.written().files if name not in named and not is_below(name, roots)]
            others = self._collector().files_among([*names, *self._written_outside(found.files.values())])
            is_on_workspace_disk = self._keep_home_files(others.files)
            stays_up = self._wanted.cannot_stop or Queue(self._folder.workspace).machine_is_kept()
            # A notice leaves no time for more, and another attempt may yet write the output.
            if record.stop_reason != EndReason.NOTICE and (stays_up or not is_on_workspace_disk or not found.missing):
                found.files |= others.files
            else:
                is_kept = bool(record.state == RunState.SUCCEEDED or record.missing_outputs or others.files)
        with suppress(OSError):
            unnamed = [name for name in found.files if name not in named]
            self._folder.write(
                _END, to_json({"unnamed": unnamed, "others": list(others.files), "whole": not found.problems})
            )
        largest = sorted(others.files.items(), key=lambda item: -item[1].st_size)[:_MOST_LISTED]
        changes = _judged(record, found) | {
            "output_files": None if found.problems else len(found.files),
            "missing_outputs": found.missing if is_kept else [],
            "found_elsewhere": {_printable(as_typed(name)): info.st_size for name, info in largest},
        }
        if record.state == RunState.LOST and self._wanted.default_outputs:
            # A notice leaves no time to send the checkpoint twice, and a lost run's pull gives it anyway.
            found.files = {name: info for name, info in found.files.items() if not is_below(name, roots)}
        return found, changes

    def set_aside(self, outputs: Outputs) -> None:
        """Links to the outputs, so that the next run can have the working folder while they wait to be pulled."""
        if outputs.problems or outputs.missing or any(is_below(name, [OUTSIDE]) for name in outputs.files):
            return
        draft, collector = self._folder.path / "outputs-draft", self._collector()
        with suppress(OSError):
            draft.mkdir(exist_ok=True)
            for name in outputs.files:
                (link := draft / name).parent.mkdir(parents=True, exist_ok=True)
                link.hardlink_to(collector.place(name).resolve())
            draft.rename(self._folder.outputs_set_aside)
        shutil.rmtree(draft, ignore_errors=True)

    def unnamed(self) -> Outputs:
        """The outputs that no pattern stands for."""
        end = json.loads(self._folder.read(_END) or "{}")
        if self._wanted.default_outputs and not end.get("whole"):
            return self._add_what_was_gathered(self.written())
        return self._add_what_was_gathered(self._collector().files_among(end.get("unnamed", ())))

    def others(self) -> Outputs:
        """What the command wrote while an output was missing."""
        if end := self._folder.read(_END):
            return self._collector().files_among(json.loads(end)["others"])
        return self._collector().files_among([*self.written().files, *self._written_outside(())])

    def _add_what_was_gathered(self, found: Outputs) -> Outputs:
        gathered = self.gathered()
        if gathered.extra:
            extra = self._collector().files_among(gathered.extra)
            found.files |= extra.files
            found.problems += extra.problems
        found.notes += gathered.notes
        found.problems += gathered.problems
        return found

    def _collector(self) -> Collector:
        return Collector(self._folder.workspace, self._checkout, self._folder)

    def _checkpoint_versions(self) -> dict[str, list[int]]:
        return {name: list(version) for name, version in snapshot(self._checkout, self._wanted.checkpoints).items()}

    def _written_through(self, links: Iterable[str]) -> Iterator[str]:
        """A link counts for what was written behind it, and not for data that it only points to."""
        workspace, checkout, tick = self._folder.workspace.resolve(), self._checkout.resolve(), self.start.tick or 0
        for name in links:
            with suppress(OSError, RuntimeError):
                real = (self._checkout / name).resolve(strict=True)
                if not real.is_relative_to(workspace) or not _SKIPPED.isdisjoint(real.relative_to(workspace).parts):
                    continue
                if real.is_file() and real.stat().st_ctime_ns >= tick:
                    yield name
                elif real.is_dir() and not real.is_relative_to(checkout):
                    listing = list_work(real, _SKIPPED, [checkout, Path.home(), *self._store_folders])
                    yield from (f"{name}/{inner}" for inner in changed_after(real, listing, tick))

    def _written_outside(self, besides: Iterable[os.stat_result]) -> Iterator[str]:
        """In the rest of the workspace, and in the home. `besides` are outputs, which may be links to there."""
        workspace, home, known = self._folder.workspace, Path.home(), {(it.st_dev, it.st_ino) for it in besides}
        others = [workspace / it.name.removesuffix(".made") for it in workspace.glob(".gpuladder/folders/*.made")]
        skipped = [
            self._checkout,
            *others,
            workspace,
            home,
            *self._store_folders,
            *(home / ".cache" / it for it in _DOWNLOADS),
        ]
        home_tick = self._home_stamp.stat().st_ctime_ns if self._home_stamp.exists() else None
        places = (
            (IN_WORKSPACE, workspace, _SKIPPED, self.start.tick),
            (IN_HOME, home, _SKIPPED - {".cache"}, home_tick),
        )
        for prefix, top, names, tick in places:
            for name, size in changed_after(top, list_work(top, names, skipped), tick).items() if tick else ():
                with suppress(OSError):
                    info = (top / name).stat()
                    if (size >= _LEAST_HIDDEN_BYTES or name[0] != ".") and (info.st_dev, info.st_ino) not in known:
                        yield f"{prefix}/{name}"

    def _keep_home_files(self, names: Iterable[str]) -> bool:
        """A stop erases a pod's home, and a job's or a claim's goes with it. Returns whether all are kept."""
        is_kept = True
        for name in (name.removeprefix(f"{IN_HOME}/") for name in names if is_below(name, [IN_HOME])):
            source, copy = Path.home() / name, self._folder.kept_home / name
            draft = self._folder.path / "home-draft"
            try:
                copy.parent.mkdir(parents=True, exist_ok=True)
                try:
                    draft.hardlink_to(source)
                except OSError:
                    shutil.copy2(source, draft)
                draft.replace(copy)
            except OSError:
                is_kept = False
            draft.unlink(missing_ok=True)
        return is_kept


def _judged(record: AttemptRecord, outputs: Outputs) -> dict[str, object]:
    notes, state, reason = [*record.detail.split("; "), *outputs.notes[:5]], record.state, record.reason
    if outputs.missing and state == RunState.SUCCEEDED:
        state, reason = RunState.FAILED, EndReason.MISSING_OUTPUT
        notes.append(f"the command exited 0, but no file matches the output {', '.join(outputs.missing)}")
    elif outputs.files and all(info.st_ctime < (record.started_at or 0) - 1 for info in outputs.files.values()):
        notes.append("every output is older than this run")
    return {"state": state, "reason": reason, "detail": _printable("; ".join(dict.fromkeys(filter(None, notes))))}


def _printable(text: str) -> str:
    """A file's name may hold any bytes, and a record only text."""
    return "".join(character if character.isprintable() else "\ufffd" for character in text)
