"""Brings each job's current outputs to results/JOB/, and finds out on the way whether the store still has them."""

import hashlib
import json
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuladder.core.errors import CloudError, CouldNotAskError
from gpuladder.core.job_graph import Member, members_of, shown_value
from gpuladder.core.job_keys import from_its_folder
from gpuladder.core.reporter import Reporter
from gpuladder.core.run_record import Manifest, SavedFile, to_json
from gpuladder.local.files import locked
from gpuladder.local.made_folder import Made, MadeFolder
from gpuladder.local.results_folder import ResultsFolder
from gpuladder.machines.context import Context
from gpuladder.runs.make.earlier_results import EarlierResults, damage_to
from gpuladder.runs.make.plan import PlannedJob
from gpuladder.store import layout
from gpuladder.store.opening import store_errors_as_ours

MEMBERS_FILE = "members.json"


class DamagedError(CloudError):
    pass


def members_json(job: PlannedJob) -> bytes:
    rows = (
        {"name": member.name, "env": {name: shown_value(name, value) for name, value in member.env.items()}}
        for member in members_of(job.each)
    )
    return ("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n").encode()


class Outputs:
    def __init__(self, context: Context, results: Path, earlier: EarlierResults) -> None:
        self._context, self._results, self._earlier = context, results, earlier

    def folder_of(self, job: PlannedJob, member: Member) -> MadeFolder:
        edits = self._results / f"{job.name}.edited" / member.name
        return MadeFolder(self._results / job.name / member.name, edits, self._context.reporter)

    def has_any(self, job: PlannedJob) -> bool:
        return (self._results / job.name).exists()

    def staging_of(self, job: PlannedJob, run_id: str) -> Path:
        """Where a run's files are pulled to and verified."""
        return self._results / f"{job.name}.pulling" / run_id

    def bring(self, job: PlannedJob, folder: MadeFolder, manifest: Manifest, made: Made) -> None:
        """Raises DamagedError. A file in the store is read unless it was verified as it is now."""
        files = {from_its_folder(file.path, manifest.subfolder): file for file in manifest.files}
        damaged = DamagedError(damage_to(made.run_id))
        if (versions := self._earlier.versions_of(manifest.files)) is None:
            raise damaged
        name, staging = hashlib.sha256(bytes(folder.path)).hexdigest()[:2], self.staging_of(job, made.run_id)
        with locked(f"made-{name}", f"another make that writes {folder.path}", self._context.caller):
            verified = {(sha256, in_store) for sha256, _, in_store in folder.last.files.values()} if folder.last else ()
            lacking = folder.lacks(files)
            wanted = {
                *lacking,
                *(path for path, it in files.items() if (it.sha256, versions[it.sha256]) not in verified),
            }
            is_another = not folder.last or folder.last.run_id != made.run_id
            beside = []
            if wanted or is_another:
                beside = self._fetch(staging, manifest, [files[path] for path in wanted], damaged)
            if folder.last and not is_another:
                made = replace(folder.last, parts=made.parts)
            folder.fill(made, files, versions, {path: staging / files[path].path for path in lacking}, beside)
            shutil.rmtree(staging, ignore_errors=True)

    def drop_staging_if_kept(self, job: PlannedJob, run_id: str) -> None:
        """Of a run that has not succeeded. A disk with no room for a second copy has its only one there."""
        if self.staging_of(job, run_id).exists() and self._earlier.manifest_of(run_id):
            shutil.rmtree(self.staging_of(job, run_id), ignore_errors=True)

    def finish(self, job: PlannedJob) -> None:
        """Once each of its members is in place. What belongs to members that it no longer has is taken out."""
        top, names = self._results / job.name, {member.name for member in members_of(job.each)}
        for name in {"", *(it.parent.name for it in top.glob("*/.gpuladder"))} - names:
            self.folder_of(job, Member(0, name, {})).remove()
        listed, content = top / MEMBERS_FILE, members_json(job) if job.each else b""
        if content and not (listed.is_file() and listed.read_bytes() == content):
            listed.write_bytes(content)
        elif (
            not content
            and listed.is_file()
            and not ((own := self.folder_of(job, Member(0, "", {})).last) and MEMBERS_FILE in own.files)
        ):
            with suppress(ValueError, TypeError):
                if all(row.keys() == {"name", "env"} for row in json.loads(listed.read_bytes())):
                    listed.unlink()

    def tidy(self, job: PlannedJob) -> None:
        with suppress(OSError):
            (self._results / f"{job.name}.pulling").rmdir()

    def _fetch(self, staging: Path, manifest: Manifest, files: list[SavedFile], damaged: DamagedError) -> list[Path]:
        """Returns the run's manifest and logs. A run with no `results` has just been pulled to there."""
        from gpuladder.runs.transfers import from_store

        record = manifest.record
        folder = ResultsFolder(staging, record.run_id, Reporter(), one_run_only=False)
        try:
            with store_errors_as_ours():
                from_store(self._earlier.store, {file: layout.content(file.sha256) for file in files}, folder)
        except CloudError as error:
            if isinstance(error, CouldNotAskError):
                raise
            shutil.rmtree(staging, ignore_errors=True)
            raise damaged from None
        (folder.own / "manifest.json").write_bytes(to_json(manifest))
        log = self._context.stores.files_here(record.run_id).log(record.attempt)
        return [folder.own / "manifest.json", *([log] if log.exists() else [])]
